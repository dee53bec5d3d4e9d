import { readdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { describeUsage } from '../../src/cli/support/usage-table.ts';
import { createQuotas } from '../../src/index.ts';
import { adminConfig, SECRET, serve } from '../admin/serve.ts';
import { runCli } from '../support/cli.ts';
import { configFile } from '../support/files.ts';
import { hasRedis, startRedis } from '../support/redis.ts';
import { runSupport } from './in-process.ts';

const looper = { user: 'ann', agent: 'looper' };

/** `blind` runs a command with a config that has the same stores and no admin.secret. */
async function setUp(stores = '') {
  const { text, url } = await adminConfig(stores);
  const file = configFile(text);
  const secretless = join(dirname(file), 'secretless.yaml');
  writeFileSync(secretless, text.replace('secret:', 'chargeSecret:'));
  async function charge(caller = looper, cost = 1) {
    const headers = { authorization: `Bearer ${SECRET}` };
    return (
      await fetch(`${url}/v1/charge`, { method: 'POST', headers, body: JSON.stringify({ caller, cost }) })
    ).json();
  }
  const run = (...args) => runSupport([...args, '-c', file]);
  const blind = (...args) => runSupport([...args, '-c', secretless]);
  return { file, charge, run, blind };
}

const usedBy = async (run, ...args) => JSON.parse((await run('usage', 'ann', '--json', ...args)).stdout).limits[0].used;
const refusal = (pattern) => ({ code: 1, stdout: '', stderr: expect.stringMatching(pattern) });

test('with settings in memory the commands work through the gateway, or say what to configure', async () => {
  const { file, charge, run, blind } = await setUp('settings: memory');
  expect(await run('usage', 'ann')).toEqual(refusal(/no gateway listens/));
  await serve(file);
  await charge(looper, 2);
  expect(await blind('pause', 'ann', 'looper')).toEqual(refusal(/set admin.secret/));
  const shared = await run('share', 'ann', 'looper', '30%');
  expect(shared).toEqual({ code: 0, stdout: 'Gave agent looper of user ann a share of 30%.\n', stderr: '' });
  await charge(looper, 2);
  const { stdout } = await run('usage', 'ann');
  expect(stdout).toMatch(/looper +active +30% +2\/3/);
  expect(stdout).toMatch(/looper is refused by .* in its own share.*Refused since 2.*It passes at 2.*A share of 40%/s);
  expect((await run('pause', 'ann', 'loper')).stderr).toMatch(/No call by agent loper/);
  await run('forget', 'ann', '--yes');
  expect((await charge()).remaining).toBe(4);
});

test('beside a gateway with embedded counters, the database serves for every command', async () => {
  const { file, charge, run, blind } = await setUp();
  const gateway = await serve(file);
  await charge({ ...looper, tenant: 'acme' }, 3);
  const acme = ['--tenant', 'acme'];
  await vi.waitFor(async () => expect(await usedBy(blind, ...acme)).toBe(3), 10_000);
  await blind('pause', 'ann', 'looper', ...acme);
  await vi.waitFor(async () => expect((await charge({ ...looper, tenant: 'acme' }, 0)).reason).toBe('paused'), 5000);

  expect((await blind('forget', 'ann', '--yes')).stdout).toMatch(/user ann in every tenant/);
  expect((await charge({ ...looper, tenant: 'acme' }, 3)).remaining).toBe(2);

  gateway.child.kill('SIGTERM');
  await gateway.ended;
  expect(await usedBy(run, ...acme)).toBe(3);
  expect((await run('forget', 'ann', '--yes', ...acme)).code).toBe(0);
  await serve(file);
  expect((await charge({ ...looper, tenant: 'acme' })).remaining).toBe(4);
});

test.skipIf(!hasRedis)('with Redis the commands need no gateway, and fail when Redis is away', async () => {
  const redis = await startRedis();
  onTestFinished(redis.stop);
  const { file, charge, blind } = await setUp(`counters: ${redis.url}\nsettings: ./shared.db`);
  await serve(file);
  await charge(looper, 3);
  expect(await usedBy(blind)).toBe(3);
  await blind('forget', 'ann', '--yes');
  expect((await charge()).remaining).toBe(4);
  await redis.stop();
  expect(await blind('usage', 'ann')).toEqual(refusal(/counter store \(redis\) does not answer/));
  expect(await blind('forget', 'ann', '--yes')).toEqual(refusal(/could not be erased: Redis does not answer/));
  expect((await blind('pause', 'ann', 'looper')).code).toBe(0);
  // A cost of 0 shows whether the agent is paused, and cannot spend its share however long that takes.
  await vi.waitFor(async () => expect((await charge(looper, 0)).reason).toBe('paused'), 5000);
  expect((await charge()).reason).toBe('paused');
  await blind('resume', 'ann', 'looper');
  await vi.waitFor(async () => expect((await charge(looper, 0)).allowed).toBe(true), 5000);
  expect((await charge()).allowed).toBe(true);
});

test('usage shows what each surplus agent has used, and says when further agents are refused', async () => {
  const quotas = createQuotas({ policy: { user: [{ limit: 10, per: '1h' }] } });
  for (let i = 0; i < 100; i++) await quotas.charge({ user: 'ann', agent: `id-${i}` }, { cost: i === 20 ? 2 : 0 });
  const stdout = describeUsage('user ann', await quotas.usage({ user: 'ann' })).join('\n');
  expect(stdout).toMatch(/id-20 +surplus +50% +2\/5 \(own 2\).*\n +id-21 +surplus +50% +2\/5 \(own 0\)/);
  expect(stdout).toContain('Any further one is refused');
});

test("an agent's id and name cannot command the terminal", async () => {
  const { file, charge, run } = await setUp('settings: memory');
  await serve(file);
  const agent = 'a\u001b[2J\u009b\n\u202e\u{e0041}b';
  await charge({ user: 'ann', agent, agentName: agent });
  const [plain, json] = [await run('usage', 'ann'), await run('usage', 'ann', '--json')];
  expect(plain.stdout).toContain('a\\u001b[2J\\u009b\\u000a\\u202e\\udb40\\udc41b');
  expect(plain.stdout + json.stdout).not.toMatch(/[^\P{Cc}\n]|\p{Cf}/u);
  expect(JSON.parse(json.stdout).grants[0].agent).toBe(agent);
});

test('mistakes are explained, and make no database', async () => {
  const { file, run } = await setUp();
  const built = (...args) => runCli([...args, '-c', file]);
  expect(await Promise.all([built('usage', 'ann'), built('share', 'ann', 'a', '25')])).toEqual([
    refusal(/there is no database at/),
    refusal(/percent sign/),
  ]);
  expect(await run('forget', 'ann')).toEqual(refusal(/ends any pause. A block stays. Add --yes/));
  expect(readdirSync(dirname(file)).filter((name) => !name.endsWith('.yaml'))).toEqual([]);
});

test('schema prints a JSON Schema of the config file', async () => {
  expect(JSON.parse((await runCli(['schema'])).stdout).required).toContain('policy');
});
