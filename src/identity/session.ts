import { parseCookie } from 'cookie';
import { asDay, asId, claimAt, idAt } from './claims.ts';
import { type Checked, cachedCheck } from './credential-cache.ts';
import {
  type Awaitable,
  type Claims,
  type CredentialResult,
  type IdentityRequest,
  NOBODY,
  UNKNOWN_KEY,
} from './identity.ts';
import { type LookupLimiterOptions, limitLookups } from './lookup-limiter.ts';
import { fetchJson } from './remote.ts';
import type { SessionSpec } from './schema.ts';
import { UNKNOWN_AGENT } from './subject.ts';

const NOBODY_STATUSES = [204, 401, 403];
/** How long "nobody is signed in" is cached. It is short, since the same session id may be signed in a moment later. */
const NOBODY_MS = 1000;

/**
 * Each method returns undefined if the request has none of the configured headers, or none of the configured cookies.
 */
interface Sessions {
  byKey(request: IdentityRequest): Awaitable<CredentialResult> | undefined;
  byCookie(request: IdentityRequest): Awaitable<CredentialResult> | undefined;
}

/**
 * Asks the application whose cookie or API key a request has. Nothing else is sent, so the response can be cached by
 * the cookie or key.
 */
export function createSessions(
  spec: SessionSpec,
  dependencies: Omit<LookupLimiterOptions, 'missesPerSecond'>,
): Sessions {
  async function fetchSession(credential: string): Promise<Checked> {
    const headers: Record<string, string> = Object.fromEntries(JSON.parse(credential));
    const askedAtMs = dependencies.now();
    try {
      const session = await fetchJson(dependencies.fetch, spec.url, { headers, empty: NOBODY_STATUSES });
      const result = resultIn((session ?? {}) as Claims, spec, 'cookie' in headers);
      return { result, untilMs: askedAtMs + (result.kind === 'subject' ? spec.cache : NOBODY_MS) };
    } catch (cause) {
      throw new Error(`cannot learn from the session URL who is calling: ${(cause as Error).message}`, {
        cause,
      });
    }
  }
  const lookUp = cachedCheck(
    limitLookups(fetchSession, { ...dependencies, missesPerSecond: spec.missesPerSecond }),
    dependencies,
  );

  return {
    byKey(request) {
      const fields = spec.headers.map((name) => [name, request.header(name)]).filter(([, value]) => value);
      return fields.length === 0 ? undefined : lookUp(JSON.stringify(fields), request);
    },
    byCookie(request) {
      const jar = parseCookie(request.header('cookie') ?? '', { decode: (value) => value });
      const pairs = spec.cookies.filter((name) => jar[name]).map((name) => `${name}=${jar[name]}`);
      return pairs.length === 0 ? undefined : lookUp(JSON.stringify([['cookie', pairs.join('; ')]]), request);
    },
  };
}

function resultIn(session: Claims, { claims: names = {} }: SessionSpec, isCookie: boolean): CredentialResult {
  const user = idAt(session, names.user ?? 'user');
  if (user === undefined) return isCookie ? NOBODY : UNKNOWN_KEY;
  const tenant = idAt(session, names.tenant ?? 'tenant');
  const plan = asId(claimAt(session, names.plan ?? 'plan'));
  const account = { user, tenant, plan, renewsOn: asDay(claimAt(session, names.renewsOn ?? 'renewsOn')) };
  const subject = { kind: 'subject', account, operator: idAt(session, 'operator') } as const;
  const agent = idAt(session, names.agent ?? 'agent');
  if (agent !== undefined) return { ...subject, role: { agent, name: asId(session.agentName) } };
  if (session.machine === true) return { ...subject, role: 'machine' };
  // People hand API keys to programs, so a key counts as the person only if the application says so.
  const isPerson = session.person ?? (isCookie && subject.operator === undefined);
  return { ...subject, role: isPerson === true ? 'person' : { agent: UNKNOWN_AGENT } };
}
