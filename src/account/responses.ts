import { createHash } from 'node:crypto';
import { STATUS_CODES } from 'node:http';
import { html, raw } from 'hono/html';
import type { Failure } from './failure.ts';
import type { AccountPageOptions } from './options.ts';
import type { Html } from './view/parts.ts';
import { SCRIPT } from './view/script.ts';
import { styleSheet } from './view/style.ts';
import type { Words } from './words.ts';

const sourceOf = (text: string): string => `'sha256-${createHash('sha256').update(text).digest('base64')}'`;

/** The page carries its style and script, allowed by hash, so it has one address and works under any path. */
export class Responses {
  readonly #options: AccountPageOptions;
  readonly #words: Words;
  readonly #style: string;
  readonly #headers: Record<string, string>;

  constructor(options: AccountPageOptions, words: Words) {
    this.#options = options;
    this.#words = words;
    this.#style = styleSheet(options.brand ?? {});
    const { signOutUrl = '' } = options;
    const policy = [
      "default-src 'none'",
      `style-src ${sourceOf(this.#style)}`,
      `script-src ${sourceOf(SCRIPT)}`,
      "connect-src 'self'",
      `form-action 'self'${URL.canParse(signOutUrl) ? ` ${new URL(signOutUrl).origin}` : ''}`,
      "base-uri 'none'",
      "frame-ancestors 'none'",
    ];
    this.#headers = {
      'cache-control': 'no-store',
      'content-security-policy': policy.join('; '),
      // With no-referrer, browsers would post forms with `Origin: null`.
      'referrer-policy': 'same-origin',
      'x-content-type-options': 'nosniff',
      'x-frame-options': 'DENY',
    };
  }

  /** Whether the request comes from the page's script, which needs only the content and cannot follow a sign-in. */
  isLive(request: Request): boolean {
    return request.headers.has('grantquota-live');
  }

  async page(request: Request, content: Html, status = 200): Promise<Response> {
    const body = await (this.isLive(request) ? content : this.#document(content));
    return this.#make(status, String(body), { 'content-type': 'text/html; charset=utf-8' });
  }

  json(value: unknown): Response {
    return this.#make(200, JSON.stringify(value), { 'content-type': 'application/json' });
  }

  saved(): Response {
    return this.#make(204, null, {});
  }

  problem({ status, code, text, detail = this.#words.say(text) }: Failure): Response {
    const body = JSON.stringify({ title: STATUS_CODES[status], status, code, detail });
    return this.#make(status, body, { 'content-type': 'application/problem+json' });
  }

  redirect(location: string): Response {
    return this.#make(303, null, { location });
  }

  #make(status: number, body: string | null, headers: Record<string, string>): Response {
    return new Response(body, { status, headers: { ...this.#headers, ...headers } });
  }

  #document(content: Html): Html {
    const words = this.#words;
    const { brand, signOutUrl } = this.#options;
    const signOut =
      signOutUrl &&
      html`<form method="post" action="${signOutUrl}"><button class="quiet">${words.say('signOut')}</button></form>`;
    return html`<!doctype html>
<html lang="${words.locale}">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>${[words.say('title'), brand?.name].filter(Boolean).join(' · ')}</title>
<style>${raw(this.#style)}</style>
</head>
<body data-stale="${words.say('stale')}" data-not-saved="${words.say('notSaved')}">
${(brand?.name || signOut) && html`<header><div><strong>${brand?.name}</strong>${signOut}</div></header>`}
${content}
<div id="announcer" class="unseen" role="status"></div>
<div id="alert" role="alert"></div>
<script type="module">${raw(SCRIPT)}</script>
</body>
</html>`;
  }
}
