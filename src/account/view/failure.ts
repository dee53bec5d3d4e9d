import { html } from 'hono/html';
import type { Html } from '../../pages/html.ts';
import type { Failure } from '../failure.ts';
import type { Words } from '../words.ts';

export function failurePage(words: Words, failure: Failure): Html {
  const canGoBack = failure.code !== 'agent-refused' && failure.code !== 'not-found';
  return html`<main><div class="card empty">
    <h1>${words.say('title')}</h1>
    <p id="failure">${words.say(failure.text)}</p>
    ${canGoBack && html`<p><a href="?">${words.say('back')}</a></p>`}
  </div></main>`;
}
