import { parseCookie } from 'cookie';
import { asId, claimAt, idAt } from './claims.ts';
import { type GateOptions, gated } from './gate.ts';
import { type Awaitable, type Claims, type Finding, type IdentityRequest, invalid, NOBODY } from './identity.ts';
import { type Checked, remembering } from './memory.ts';
import { fetchJson } from './remote.ts';
import type { SessionSpec } from './schema.ts';
import { UNKNOWN_AGENT } from './subject.ts';

const UNKNOWN_KEY = invalid('The API key is not known.');
const NOBODY_STATUSES = [204, 401, 403];
/** A session id may be signed in a moment later, so that it named nobody is soon forgotten. */
const NOBODY_MS = 1000;

/** Each gives undefined for a request that has none of the headers, or none of the cookies, that it asks about. */
export interface Sessions {
  byKey(request: IdentityRequest): Awaitable<Finding> | undefined;
  byCookie(request: IdentityRequest): Awaitable<Finding> | undefined;
}

/** Asks the application who has a cookie or an API key. It is sent those alone, so they alone decide its answer. */
export function createSessions(spec: SessionSpec, world: Omit<GateOptions, 'missesPerSecond'>): Sessions {
  async function ask(credential: string): Promise<Checked> {
    const headers: Record<string, string> = Object.fromEntries(JSON.parse(credential));
    const askedAtMs = world.now();
    try {
      const answer = await fetchJson(world.fetch, spec.url, { headers, empty: NOBODY_STATUSES });
      const finding = findingIn((answer ?? {}) as Claims, spec, 'cookie' in headers);
      return { finding, untilMs: askedAtMs + (finding.kind === 'subject' ? spec.cache : NOBODY_MS) };
    } catch (cause) {
      throw new Error(`cannot learn from the session URL who is calling: ${(cause as Error).message}`, { cause });
    }
  }
  const recall = remembering(gated(ask, { ...world, missesPerSecond: spec.missesPerSecond }), world);

  return {
    byKey(request) {
      const fields = spec.headers.map((name) => [name, request.header(name)]).filter(([, value]) => value);
      return fields.length === 0 ? undefined : recall(JSON.stringify(fields), request);
    },
    byCookie(request) {
      const jar = parseCookie(request.header('cookie') ?? '', { decode: (value) => value });
      const pairs = spec.cookies.filter((name) => jar[name]).map((name) => `${name}=${jar[name]}`);
      return pairs.length === 0 ? undefined : recall(JSON.stringify([['cookie', pairs.join('; ')]]), request);
    },
  };
}

function findingIn(answer: Claims, { claims: names = {} }: SessionSpec, isCookie: boolean): Finding {
  const user = idAt(answer, names.user ?? 'user');
  if (user === undefined) return isCookie ? NOBODY : UNKNOWN_KEY;
  const tenant = idAt(answer, names.tenant ?? 'tenant');
  const account = { user, tenant, plan: asId(claimAt(answer, names.plan ?? 'plan')) };
  const subject = { kind: 'subject', account, operator: idAt(answer, 'operator') } as const;
  const agent = idAt(answer, names.agent ?? 'agent');
  if (agent !== undefined) return { ...subject, role: { agent, name: asId(answer.agentName) } };
  if (answer.machine === true) return { ...subject, role: 'machine' };
  // Keys are what people hand to programs, so one is the person's only if the application says so.
  const isPerson = answer.person ?? (isCookie && subject.operator === undefined);
  return { ...subject, role: isPerson === true ? 'person' : { agent: UNKNOWN_AGENT } };
}
