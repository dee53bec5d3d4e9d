import { once } from 'node:events';
import { createServer, type RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';
import { onTestFinished } from 'vitest';
import { type AccountPageOptions, accountPage } from '../../src/account/index.ts';
import { createQuotas, memorySettings, QuotaError } from '../../src/index.ts';

export const ORIGIN = 'https://app.example';
export const PAGE = `${ORIGIN}/settings/agents`;

/** A page for Ada (or whoever `x-user` names), on a clock that stands still and settings that can be made to fail. */
export function site(options: Partial<AccountPageOptions> = {}) {
  const clock = { now: Date.UTC(2026, 5, 1, 12, 30) };
  const now = () => clock.now;
  const down = new Set<'read' | 'change' | 'history'>();
  const memory = memorySettings({ now, idleMs: Number.POSITIVE_INFINITY });
  const settings = { ...memory, durable: true };
  for (const name of ['read', 'change', 'history'] as const) {
    settings[name] = (...args) =>
      down.has(name) ? Promise.reject(new QuotaError('settings-unavailable', 'db.internal')) : memory[name](...args);
  }
  const policy = { user: [{ limit: 100, per: '1m' }], operators: { Acme: { clients: ['acme-bot'] } } };
  const quotas = createQuotas({ policy, settings, now });
  onTestFinished(() => quotas.close());
  const user = ({ headers }: Request) => JSON.parse(headers.get('x-user') ?? '{"user":"ada"}');
  const page = accountPage({ quotas, user, now, ...options });

  async function call(agent: string, times = 1, more = {}) {
    const decisions = [];
    for (let i = 0; i < times; i++) decisions.push(await quotas.charge({ user: 'ada', agent, ...more }));
    return decisions.at(-1);
  }
  const get = (path = '', headers = {}) => page(new Request(PAGE + path, { headers }));
  const post = (path: string, body, headers = {}) => page(new Request(PAGE + path, { method: 'POST', body, headers }));

  return {
    clock,
    down,
    quotas,
    page,
    call,
    get,
    post,
    grant: async (id: string) => (await quotas.usage({ user: 'ada' })).grants.find(({ agent }) => agent === id),
    api: (control: string, body, headers = {}) =>
      post(`/api/${control}`, JSON.stringify(body), { 'content-type': 'application/json', ...headers }),
    submit: (fields, headers: object = { origin: ORIGIN }) => post('', formOf(fields), headers),
  };
}

export function formOf({ agent, ...fields }: Record<string, string>): URLSearchParams {
  return new URLSearchParams({ ...fields, ...(agent && { agent: Buffer.from(agent).toString('base64url') }) });
}

/** Serves on loopback until the test ends, and gives the origin. */
export async function listen(listener: RequestListener): Promise<string> {
  const server = createServer(listener).listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => void server.close().closeAllConnections());
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}
