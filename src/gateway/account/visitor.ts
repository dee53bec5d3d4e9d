import type { Identity } from '../../identity/identity.ts';
import type { User } from '../../policy/caller.ts';

export interface Credentials {
  readonly identify: (request: { header(name: string): string | undefined }) => Promise<Identity>;
  readonly session?: ((request: Request) => Promise<User | undefined>) | undefined;
}

const UNKNOWN_SCHEME: Identity = { kind: 'invalid', detail: 'The Authorization header must hold a bearer token.' };

/** Who is on the account page. A token, good or bad, overrules a session, so an agent gains nothing from a cookie. */
export async function visitorOf(request: Request, { identify, session }: Credentials): Promise<Identity> {
  const identity = await identify({ header: (name) => request.headers.get(name) ?? undefined });
  if (identity.kind !== 'none') return identity;
  // Browsers send these by themselves, for a proxy in front that asks for a password.
  if (!/^$|^(?:basic|digest|negotiate) /i.test(request.headers.get('authorization') ?? '')) return UNKNOWN_SCHEME;
  const user = await session?.(request);
  return user ? { kind: 'caller', caller: { ...user, person: true } } : identity;
}
