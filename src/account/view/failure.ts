import { html } from 'hono/html';
import type { Html } from '../../pages/html.ts';
import type { Failure } from '../failure.ts';
import type { Words } from '../words.ts';

/** The script shows the contents of `#failure` over the page that is open. */
export function failurePage(words: Words, failure: Failure, hasSignIn: boolean): Html {
  // Asking for the page again is what takes a visitor to the application's sign-in.
  const signIn = failure.code === 'signed-out' && hasSignIn && html` <a href="?">${words.say('signIn')}</a>`;
  const canGoBack = !signIn && failure.code !== 'agent-refused' && failure.code !== 'not-found';
  return html`<main><div class="card empty">
    <h1>${words.say('title')}</h1>
    <p id="failure">${words.say(failure.text)}${signIn}</p>
    ${canGoBack && html`<p><a href="?">${words.say('back')}</a></p>`}
  </div></main>`;
}
