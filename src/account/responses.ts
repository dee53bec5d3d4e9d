import { html, raw } from 'hono/html';
import { problem } from '../http/message.ts';
import type { Html } from '../pages/html.ts';
import { PageResponses } from '../pages/responses.ts';
import type { Failure } from './failure.ts';
import type { AccountPageOptions } from './options.ts';
import { SCRIPT } from './script.generated.ts';
import { styleSheet } from './view/style.ts';
import type { Words } from './words.ts';

export class Responses extends PageResponses {
  readonly #options: AccountPageOptions;
  readonly #words: Words;

  constructor(options: AccountPageOptions, words: Words) {
    super({ style: styleSheet(options.brand ?? {}), script: SCRIPT, signOutUrl: options.signOutUrl });
    this.#options = options;
    this.#words = words;
  }

  /** Whether the request comes from the page's script, which needs only the content and cannot follow a sign-in. */
  isLive(request: Request): boolean {
    return request.headers.has('grantquota-live');
  }

  page(request: Request, content: Html, status = 200): Promise<Response> {
    return this.html(this.isLive(request) ? content : this.#wholePage(content), status);
  }

  saved(): Response {
    return this.send(204, null);
  }

  problem({ status, code, text, detail = this.#words.say(text) }: Failure): Response {
    const { body, headers } = problem(status, detail, {}, { code });
    return this.send(status, body, headers);
  }

  #wholePage(content: Html): Html {
    const words = this.#words;
    const { brand, signOutUrl } = this.#options;
    const signOut =
      signOutUrl &&
      html`<form method="post" action="${signOutUrl}"><button class="quiet">${words.say('signOut')}</button></form>`;
    const body = html`<body data-saving="${words.say('saving')}" data-stale="${words.say('stale')}" data-not-saved="${words.say('notSaved')}">
${(brand?.name || signOut) && html`<header><div><strong>${brand?.name}</strong>${signOut}</div></header>`}
${content}
<div id="announcer" class="unseen" role="status"></div>
<div id="alert" role="alert"></div>
<script type="module">${raw(SCRIPT)}</script>
</body>`;
    return this.document(words.locale, [words.say('title'), brand?.name].filter(Boolean).join(' · '), body);
  }
}
