import { once } from 'node:events';
import { createServer, type RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { type AccountPageOptions, accountPage } from '../../src/account/index.ts';
import { createQuotas, type PolicyInput } from '../../src/index.ts';
import { sqlSettings } from '../../src/sql.ts';
import { query } from '../settings/databases.ts';
import { scratchFolder } from '../support/files.ts';

export const ORIGIN = 'https://app.example';
export const PAGE = `${ORIGIN}/settings/agents`;

export const POLICY = { user: [{ limit: 100, per: '1m' }], operators: { Acme: { clients: ['acme-bot'] } } };

/** A page for Ada (or whoever `x-user` names), with settings in SQLite and a clock that stands still. */
export async function site(options: Partial<AccountPageOptions> = {}, policy: PolicyInput = POLICY) {
  const clock = { now: Date.UTC(2026, 5, 1, 12, 30) };
  const now = () => clock.now;
  const url = join(scratchFolder(), 'settings.db');
  const quotas = createQuotas({ policy, settings: await sqlSettings({ url, now }), now });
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
    async breakDatabase() {
      for (const table of ['grants', 'use_blocks'])
        await query(url, `alter table grantquota_${table} rename to ${table}`);
      // Closing would reject, since the use that is waiting could not be written.
      onTestFinished(async () => {
        for (const table of ['grants', 'use_blocks'])
          await query(url, `alter table ${table} rename to grantquota_${table}`);
      });
    },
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
