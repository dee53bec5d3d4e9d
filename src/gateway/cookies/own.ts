/** Cookies named `grantquota-*` are the gateway's. A browser sends the nameless cookie `=a=b` back as `a=b`. */
const OWN = /^[\s=]*(?:__(?:host|secure)-)?grantquota-/i;

/** Whether a `Set-Cookie` value, or one pair of a `Cookie` field, is for a cookie of the gateway's. */
export function isOwnCookie(text: string): boolean {
  return OWN.test(text);
}

/** A `Cookie` field as the upstream may see it; empty if nothing is left. */
export function withoutOwnCookies(field: string): string {
  if (!/grantquota-/i.test(field)) return field;
  const pairs = field.split(';').filter((pair) => !isOwnCookie(pair));
  return pairs.join(';').trim();
}
