import { EventEmitter, once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { AUDIENCE, startIssuer } from '../../src/cli/demo/issuer.ts';
import { listen } from '../../src/cli/demo/listen.ts';
import { runCli, startCli } from '../support/cli.ts';
import { configFile } from '../support/files.ts';
import { hasRedis, startRedis } from '../support/redis.ts';

async function setUp(api, more = 'listen: 127.0.0.1:0') {
  const [issuer, upstream] = await Promise.all([startIssuer(), listen(api)]);
  onTestFinished(issuer.close);
  onTestFinished(upstream.close);
  const file = configFile(`${more}
upstream: ${upstream.url}
auth: { issuer: ${issuer.url}, jwks: ${issuer.url}/jwks.json, audience: ${AUDIENCE}, firstParty: [] }
policy: { user: [{ limit: 2, per: 1h }] }
`);
  const token = await issuer.token('an-agent');
  return { args: ['serve', '--config', file], token, headers: { authorization: `Bearer ${token}` } };
}

test.each(['SIGTERM', 'SIGINT'])('on %s, even sent twice, a call in flight ends before the gateway', async (signal) => {
  const api = new EventEmitter();
  const arrived = once(api, 'call');
  const { args, headers } = await setUp((_, response) => api.emit('call', response));
  const serve = startCli(args);
  const [, url] = await serve.printed(/"url":"(.*?)"/);
  const call = fetch(url, { headers });
  const [held] = await arrived;

  serve.child.kill(signal);
  await serve.printed(/"msg":"draining"/);
  serve.child.kill(signal);
  held.end('finished');

  expect(await (await call).text()).toBe('finished');
  const { code, stdout, stderr } = await serve.ended;
  expect({ code, stderr }).toEqual({ code: 0, stderr: '' });
  const logs = stdout
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
  expect(logs.map(({ msg }) => msg)).toEqual(['listening', 'draining', 'stopped']);
});

test('a port in use is a one-line fault', async () => {
  const taken = await listen(() => {});
  onTestFinished(taken.close);
  const { args } = await setUp(() => {}, `listen: ${new URL(taken.url).host}`);
  const { code, stderr } = await runCli(args);
  expect(code).toBe(1);
  expect(stderr).toMatch(/^\S+grantquota.yaml: listen: cannot listen on 127.0.0.1:\d+: that port is in use.*\n$/);
});

test.skipIf(!hasRedis)('a Redis password from the environment works, and no secret reaches the logs', async () => {
  const redis = await startRedis({ args: ['--requirepass', 'hunter2'] });
  onTestFinished(redis.stop);
  const { args, headers, token } = await setUp(
    (_, response) => response.end(),
    `listen: 127.0.0.1:0\nsettings: memory\ncounters: redis://:\${PASSWORD}@127.0.0.1:${redis.port}`,
  );
  const statuses = [];
  let logs = '';
  // Only Redis can tell the second gateway what the first one admitted.
  for (const _ of ['first', 'second']) {
    const serve = startCli(args, { env: { PASSWORD: 'hunter2' } });
    const [, url] = await serve.printed(/"url":"(.*?)"/);
    statuses.push((await fetch(url, { headers })).status);
    serve.child.kill('SIGTERM');
    const { stdout, stderr } = await serve.ended;
    logs += stdout + stderr;
  }
  expect(statuses).toEqual([200, 429]);
  expect(logs).not.toContain('hunter2');
  expect(logs).not.toContain(token);
});

test('it reloads on SIGHUP and when the file changes, and a bad file keeps the last good config', async () => {
  const { args, headers } = await setUp((_, response) => response.end());
  const [file, serve] = [args[2], startCli(args)];
  const good = readFileSync(file, 'utf8');
  const [, url] = await serve.printed(/"url":"(.*?)"/);
  const status = async () => (await fetch(url, { headers })).status;
  serve.child.kill('SIGHUP');
  await serve.printed(/was reloaded/);

  writeFileSync(file, good.replace('limit: 2', 'limit: lots'));
  await serve.printed(/grantquota.yaml:4: policy.user\[0\].limit.*was not reloaded/);
  expect([await status(), await status()]).toEqual([200, 429]);

  writeFileSync(file, good.replace('limit: 2', 'limit: 4'));
  await serve.printed(/was not reloaded.*was reloaded/s);
  expect([await status(), await status()]).toEqual([200, 429]);
});
