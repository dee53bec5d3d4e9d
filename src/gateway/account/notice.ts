import { createHash } from 'node:crypto';
import { SIGN_IN_PATH } from './config.ts';

const NOTICES = {
  'signed-out': [200, 'You have signed out', 'Your agents keep the shares that you gave them.', 'Sign in again'],
  failed: [400, 'You are not signed in', 'The sign-in was cancelled, took too long or was not accepted.', 'Try again'],
  unreachable: [503, 'Sign-in is unavailable', 'The sign-in service cannot be reached at the moment.', 'Try again'],
} as const;

const STYLE =
  ':root{color-scheme:light dark;font:1rem/1.5 system-ui,sans-serif}' +
  'main{max-width:28rem;margin:20vh auto 0;padding:0 1rem}h1{font-size:1.5rem;margin:0}';
const STYLE_HASH = createHash('sha256').update(STYLE).digest('base64');

const HEADERS = {
  'cache-control': 'no-store',
  'content-security-policy': `default-src 'none'; style-src 'sha256-${STYLE_HASH}'; frame-ancestors 'none'`,
  'referrer-policy': 'no-referrer',
  'x-content-type-options': 'nosniff',
};

/** A short page that the login shows, such as after signing out. It quotes nothing from the request. */
export function notice(name: keyof typeof NOTICES): Response {
  const [status, title, text, action] = NOTICES[name];
  const html = `<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>${title}</title>
<style>${STYLE}</style>
<main><h1>${title}</h1><p>${text}</p><p><a href="${SIGN_IN_PATH}">${action}</a></p></main>
</html>
`;
  return new Response(html, { status, headers: { ...HEADERS, 'content-type': 'text/html; charset=utf-8' } });
}

export function redirect(location: string, ...cookies: string[]): Response {
  const headers = new Headers({ ...HEADERS, location });
  for (const cookie of cookies) headers.append('set-cookie', cookie);
  return new Response(null, { status: 303, headers });
}
