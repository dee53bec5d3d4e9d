import { existsSync, readdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { listen } from '../../src/cli/demo/listen.ts';
import { sqlSettings } from '../../src/sql.ts';
import { runCli, startCli } from '../support/cli.ts';
import { configFile, scratchFolder } from '../support/files.ts';
import { SESSION_SECRET } from '../support/gateway.ts';
import { AUDIENCE } from '../support/issuer.ts';
import { CLIENT_SECRET, startProvider, visitor } from '../support/oidc.ts';
import { hasPostgres, startPostgres } from '../support/postgres.ts';
import { hasRedis, startRedis } from '../support/redis.ts';

/** Stands for a load balancer. Nothing goes there: the tests pick a gateway for each request. */
const PUBLIC = 'http://127.0.0.1:1';

async function setUp(more = '') {
  const page = { client_id: 'page', redirect_uris: [`${PUBLIC}/_quota/account/callback`] };
  const oidc = await startProvider({ clients: ['looper', page] });
  const upstream = await listen(({ url }, response) =>
    url === '/events' ? response.write('data: 1\n\n') : response.end(),
  );
  onTestFinished(oidc.close);
  onTestFinished(upstream.close);
  const file = configFile(`listen: 127.0.0.1:0
upstream: ${upstream.url}
publicUrl: ${PUBLIC}
auth: { issuer: ${oidc.url}, audience: ${AUDIENCE}, firstParty: [] }
account: { login: { clientId: page, clientSecret: ${CLIENT_SECRET}, sessionSecret: ${SESSION_SECRET} } }
policy: { user: [{ limit: 20, per: 1h }] }
${more}`);
  const headers = { authorization: `Bearer ${(await oidc.authorize('looper', 'ann')).access_token}` };

  async function serve() {
    const cwd = scratchFolder();
    const process = startCli(['serve', '--config', file], { cwd });
    const [, url] = await process.printed(/"url":"(.*?)"/);
    const call = (path = '/') => fetch(url + path, { headers });
    const left = async () => Number((await call()).headers.get('x-ratelimit-remaining'));
    return { ...process, cwd, page: `${url}/_quota/account`, call, left };
  }
  return { file, database: join(dirname(file), 'grantquota.db'), serve };
}

test('use survives SIGTERM, in a database beside the config file', async () => {
  const { serve, database } = await setUp();
  const first = await serve();
  expect([await first.left(), await first.left(), await first.left()]).toEqual([9, 8, 7]);
  first.child.kill('SIGTERM');
  expect((await first.ended).code).toBe(0);
  expect([existsSync(database), readdirSync(first.cwd)]).toEqual([true, []]);
  expect(await (await serve()).left()).toBe(6);
});

test('use that has been saved in the background survives SIGKILL, and the next gateway can start', async () => {
  const { serve, database } = await setUp();
  const first = await serve();
  expect(await first.left()).toBe(9);
  const settings = await sqlSettings({ url: database });
  const firstPage = async () => (await settings.checkpoints.all('embedded')[Symbol.asyncIterator]().next()).value;
  await vi.waitFor(async () => expect(await firstPage()).not.toEqual([]), 10_000);
  await settings.close();
  first.child.kill('SIGKILL');
  await first.ended;
  expect(await (await serve()).left()).toBe(8);
});

test('a second gateway on the same SQLite file is refused, and told of Redis', async () => {
  const { serve, file } = await setUp();
  const first = await serve();
  const { code, stderr } = await runCli(['serve', '--config', file]);
  expect(code).toBe(1);
  expect(stderr).toMatch(/^[^\n]*Redis[^\n]*\n$/);
  expect(await first.left()).toBe(9);
});

test.skipIf(!hasPostgres || !hasRedis)('two gateways share a sign-in, a session and a pause', async () => {
  const [postgres, redis] = await Promise.all([startPostgres(), startRedis()]);
  onTestFinished(postgres.stop);
  onTestFinished(redis.stop);
  const { serve } = await setUp(`counters: ${redis.url}\nsettings: ${postgres.url}`);
  const [one, two] = await Promise.all([serve(), serve()]);
  expect([await one.left(), await two.left()]).toEqual([9, 8]);

  const ann = visitor();
  const answer = await ann.signIn(`${one.page}/sign-in`, 'ann', PUBLIC);
  await ann.visit(`${two.page}/callback${new URL(answer).search}`);
  for (const { page } of [one, two]) expect((await ann.visit(page)).status).toBe(200);

  const change = async ({ page }, control) => {
    const headers = { 'content-type': 'application/json', origin: PUBLIC };
    const body = JSON.stringify({ agent: 'looper' });
    expect((await ann.visit(`${page}/api/${control}`, { method: 'POST', headers, body })).ok).toBe(true);
  };
  const stream = (await two.call('/events')).text().catch(() => 'cut');
  await change(one, 'pause');
  expect((await one.call()).status).toBe(403);
  expect(await stream).toBe('cut');
  expect((await two.call()).status).toBe(403);
  await change(two, 'resume');
  await vi.waitFor(async () => expect((await one.call()).status).toBe(200), 5000);

  await postgres.stop();
  await one.printed(/"msg":"the settings store is failing"/);
});
