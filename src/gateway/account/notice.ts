import { createHash } from 'node:crypto';
import { SIGN_IN_PATH, SIGN_OUT_PATH } from './config.ts';

const signIn = (label: string): string => `<p><a href="${SIGN_IN_PATH}">${label}</a></p>`;
const SIGN_OUT = `<form method="post" action="${SIGN_OUT_PATH}"><button>Sign out</button></form>`;

const NOTICES = {
  'signed-out': [
    200,
    'You have signed out',
    'Your agents keep the shares that you gave them.',
    signIn('Sign in again'),
  ],
  'not-signed-out': [
    503,
    'You may still be signed in',
    'We could not save your sign-out. Please try again in a moment.',
    SIGN_OUT,
  ],
  failed: [
    400,
    'You are not signed in',
    'The sign-in was cancelled, took too long or was not accepted.',
    signIn('Try again'),
  ],
  unreachable: [
    503,
    'Sign-in is unavailable',
    'The sign-in service cannot be reached at the moment.',
    signIn('Try again'),
  ],
} as const;

const STYLE =
  ':root{color-scheme:light dark;font:1rem/1.5 system-ui,sans-serif}' +
  'main{max-width:28rem;margin:20vh auto 0;padding:0 1rem}h1{font-size:1.5rem;margin:0}button{font:inherit;min-height:44px;padding:0 1rem}';
const STYLE_HASH = createHash('sha256').update(STYLE).digest('base64');

const HEADERS = {
  'cache-control': 'no-store',
  'content-security-policy': `default-src 'none'; style-src 'sha256-${STYLE_HASH}'; frame-ancestors 'none'`,
  // With no-referrer, browsers would post the form with `Origin: null`.
  'referrer-policy': 'same-origin',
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
<main><h1>${title}</h1><p>${text}</p>${action}</main>
</html>
`;
  return new Response(html, { status, headers: { ...HEADERS, 'content-type': 'text/html; charset=utf-8' } });
}

export function redirect(location: string, ...cookies: string[]): Response {
  const headers = new Headers({ ...HEADERS, location });
  for (const cookie of cookies) headers.append('set-cookie', cookie);
  return new Response(null, { status: 303, headers });
}
