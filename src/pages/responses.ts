import { createHash } from 'node:crypto';
import { html, raw } from 'hono/html';
import type { Html } from './html.ts';

const sourceOf = (text: string): string => `'sha256-${createHash('sha256').update(text).digest('base64')}'`;

export interface Assets {
  readonly style: string;
  /** Without one, the browser is told to run no script at all. */
  readonly script?: string | undefined;
  /** Where the sign-out button posts to, which may be another origin. */
  readonly signOutUrl?: string | undefined;
}

/** A page carries its style and script, allowed by hash, so it loads nothing else and works under any path. */
export class PageResponses {
  readonly #assets: Assets;
  readonly #headers: Record<string, string>;

  constructor(assets: Assets) {
    this.#assets = assets;
    const { style, script, signOutUrl = '' } = assets;
    const policy = [
      "default-src 'none'",
      `style-src ${sourceOf(style)}`,
      ...(script === undefined ? [] : [`script-src ${sourceOf(script)}`, "connect-src 'self'"]),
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

  /** `body` is the whole body element. */
  document(locale: string, title: string, body: Html): Html {
    return html`<!doctype html>
<html lang="${locale}">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>${title}</title>
<style>${raw(this.#assets.style)}</style>
</head>
${body}
</html>`;
  }

  async html(content: Html, status = 200): Promise<Response> {
    return this.send(status, String(await content), { 'content-type': 'text/html; charset=utf-8' });
  }

  json(value: unknown): Response {
    return this.send(200, JSON.stringify(value), { 'content-type': 'application/json' });
  }

  /** What a page's `signIn` option gave: an answer, or the address to go to. */
  toSignIn(answer: Response | URL | string): Response {
    return typeof answer === 'string' || answer instanceof URL ? this.redirect(String(answer)) : answer;
  }

  redirect(location: string): Response {
    return this.send(303, null, { location });
  }

  send(status: number, body: string | null, headers: Record<string, string> = {}): Response {
    return new Response(body, { status, headers: { ...this.#headers, ...headers } });
  }
}
