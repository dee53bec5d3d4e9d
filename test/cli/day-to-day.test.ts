import { userInfo } from 'node:os';
import { dirname, join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { createQuotas, memoryCounters } from '../../src/index.ts';
import { sqlSettings } from '../../src/sql.ts';
import { adminConfig, SECRET, serve } from '../admin/serve.ts';
import { runCli, startCli } from '../support/cli.ts';
import { configFile } from '../support/files.ts';
import { runSupport } from './in-process.ts';

const policy = {
  user: [
    { limit: 10, per: '1h' },
    { limit: '$20', resets: 'monthly' },
    { limit: 3, per: '1d', shadow: true },
  ],
  tenant: { limits: [{ limit: '$100', resets: 'monthly' }] },
  plans: { team: { user: 'unlimited', tenant: [{ limit: '$1000', resets: 'monthly' }] } },
};

async function setUp() {
  const { text, url } = await adminConfig();
  const file = configFile(text.replace(/^policy:.*/m, () => `policy: ${JSON.stringify(policy)}`));
  const run = (...args) => runSupport([...args, '-c', file]);
  async function printed(...args) {
    const { code, stdout, stderr } = await run(...args);
    expect({ code, stderr }).toEqual({ code: 0, stderr: '' });
    return stdout;
  }
  async function post(name, body) {
    const headers = { authorization: `Bearer ${SECRET}` };
    return (await fetch(`${url}/v1/${name}`, { method: 'POST', headers, body: JSON.stringify(body) })).json();
  }
  const open = async (options = {}) =>
    createQuotas({ policy, settings: await sqlSettings({ url: join(dirname(file), 'grantquota.db') }), ...options });
  async function withDatabase(work) {
    const quotas = await open();
    return work(quotas).finally(() => quotas.close());
  }
  return { file, run, printed, post, open, withDatabase };
}

test('through a gateway, staff find a runaway, block it, top a user up, and see who did so', async () => {
  const { file, printed, post, open } = await setUp();
  await serve(file);
  const caller = { user: 'ann', tenant: 'acme', agent: 'loop\u001b[2J' };
  await post('charge', { caller, cost: '$1.25' });
  // A loop takes seconds to recognise, so this one is in a second process, whose clock can be moved.
  let time = Date.now() - 9000;
  const now = () => time;
  const other = await open({ now, counters: memoryCounters({ now }) });
  for (let i = 0; i < 45; i++, time += 200) await other.charge(caller);
  await other.close();
  await vi.waitFor(async () => expect((await post('loops', {})).loops).toHaveLength(1), 5000);
  const top = await printed('top');
  expect(top).toMatch(/acme +ann +loop\\u001b\[2J +6 +40 +\$1\.25 +6\n/);
  expect(top).toMatch(/agent loop\\u001b\[2J of user ann in tenant acme +\d+ .* exhausted/);
  expect(top).toMatch(/tenant acme .* \$100 +\$1\.25 +1%/);

  await printed('block', '--agent', caller.agent);
  const topUp = await printed('top-up', '--user', 'ann', '--tenant', 'acme', '$5', '--id', 'payment-1', '--by', 'sam');
  expect(topUp).toMatch(/^Gave user ann in tenant acme \$5 of credit \(top-up payment-1\).*money +\$25 /s);
  expect((await post('charge', { caller: { ...caller, user: 'bob' } })).reason).toBe('denied');
  const changes = await printed('changes');
  expect(changes).toMatch(/sam +top-up +user ann in tenant acme +\$5, id payment-1/);
  expect(changes).toMatch(new RegExp(`${userInfo().username} +block +agent loop\\\\u001b`));

  const ann = ['--user', 'ann', '--tenant', 'acme'];
  expect(await printed('top-up', ...ann, '$2', '--until', '30d')).toMatch(/\$2 of credit, until 20.*money +\$27 /s);
  expect(await printed('adjustments', ...ann)).toContain('$5, $5 left, id payment-1');
  expect(await printed('cancel-top-up', 'payment-1')).toContain('took back $5 from user ann in tenant acme');
  expect(await printed('cancel-top-up', 'payment-1')).toContain('was cancelled already');
});

test('with no gateway, each change is in the database by the time that its command ends', async () => {
  const { file, run, printed, withDatabase } = await setUp();
  const ann = { user: 'ann' };
  await withDatabase(async (quotas) => {
    await quotas.charge({ ...ann, agent: 'old' });
    await quotas.charge({ user: 'bob', person: true }, { cost: 8 });
    await quotas.block({ user: 'bob' });
    await quotas.block({ user: 'bob', tenant: 'acme' });
  });
  const limits = ['--limit', '500 requests/1h', '--limit', '$50/month'];
  const { stdout: override } = await runCli(['override', '--user', 'ann', ...limits, '--until', '7d', '-c', file]);
  await printed('revoke', 'ann', 'old');
  const unblock = await printed('unblock', '--user', 'bob');
  const demand = await printed('demand', '--size', '5 requests');
  expect(override).toMatch(/^Gave user ann 500 requests\/1h, \$50\/month, until .*1h +requests +500 /s);
  expect(unblock).toBe('Ended the block of user bob.\nThe block of user bob in tenant acme is still in force.\n');
  expect(demand).toMatch(/Users: 2.*asked for +5 +1\n/s);
  await withDatabase(async (quotas) => {
    const [kept, ...others] = await quotas.adjustments();
    expect([kept, ...others].map(({ target }) => target)).toEqual([ann, { user: 'bob', tenant: 'acme' }]);
    expect((kept.until - Date.now()) / 86_400_000).toBeCloseTo(7, 1);
    expect((await quotas.usage(ann)).grants).toEqual([]);
  });
  const typo = await run('block', '--agent', 'odl');
  const usage = await printed('usage', 'ann');
  const listed = await printed('adjustments', '--user', 'ann', '--json');
  expect(typo).toMatchObject({ code: 0, stderr: expect.stringContaining('No call by agent odl is on record') });
  expect(usage).toContain('Override: 500 requests/1h, $50/month, until ');
  expect(JSON.parse(listed).adjustments).toMatchObject([{ kind: 'override', by: userInfo().username }]);
  expect((await run('top-up', '--user', 'anne', '$5')).stderr).toContain('No call by user anne is on record');
  expect(await printed('override', '--user', 'ann', '--tenant', 'acme', '--limit', '$9/month')).toContain(
    'It takes the place of all of this: 500 requests/1h, $50/month',
  );
});

test('an export arrives whole through a pipe, stays text, and ends quietly if its reader stops', async () => {
  const { file, withDatabase } = await setUp();
  const at = Date.now();
  const records = Array.from({ length: 1000 }, (_, i) => ({ at, user: `${i}`.padEnd(400, 'x'), allowed: 1 }));
  records.push({ at, user: '=a\u001b[2J', allowed: 2, units: { microusd: 1_500_000 } });
  await withDatabase((quotas) => quotas.importUse(records));

  const cutShort = startCli(['report', '--csv', '-c', file]);
  cutShort.child.stdout.once('data', () => cutShort.child.stdout.destroy());
  const lines = (await runCli(['report', '--by', 'user', '--from', '2d', '--csv', '-c', file])).stdout.split('\r\n');
  expect(lines).toHaveLength(1003);
  expect(lines[1].split(',').slice(0, 6).join()).toBe(",'=a\\u001b[2J,2,0,1.500000,2");
  expect(await cutShort.ended).toMatchObject({ code: 0, stderr: '' });
});

test('an amount that the shell has eaten, or a second target, is explained', async () => {
  const { file, run } = await setUp();
  const refusal = (pattern) => ({ code: 1, stdout: '', stderr: expect.stringMatching(pattern) });
  expect([
    await runCli(['top-up', '--user', 'ann', '-c', file]),
    await run('block', '--agent', 'a', '--agent', 'b'),
  ]).toEqual([refusal(/^Write a number.*a shell takes the \$5/), refusal(/only once/)]);
});

test('a report says what it covers and what it lacks, and that one day twice is no range', async () => {
  const { run, printed, withDatabase } = await setUp();
  const dayOf = (ago) => new Date(Date.now() - ago * 86_400_000).toISOString().slice(0, 10);
  const [day, next] = [dayOf(6), dayOf(5)];
  await withDatabase((quotas) => quotas.importUse([{ at: `${day}T12:00Z`, user: 'ann', agent: 'a', allowed: 3 }]));
  const local = ['--from', `${day}T00:30-07:00`, '--to', `${next}T00:00-07:00`];
  for (const by of ['user', 'time']) {
    const lines = (await printed('report', '--by', by, ...local)).trimEnd().split('\n');
    expect(lines[0]).toBe(`Use from ${day}T07:00:00Z up to ${next}T07:00:00Z, which is not included`);
    expect(lines.at(-1)).toBe('Nothing is missing.');
    expect((await run('report', '--by', by, '--from', day, '--to', day)).stderr).toContain(
      `to is not included, so for all of ${day}, make it ${next}`,
    );
  }
  expect(await printed('report', '--from', `${day}T12:00Z`, '--to', `${day}T12:50Z`)).toBe(
    `This range is empty: --from and --to both stand for ${day}T12:00:00Z, and --to is not included.\n`,
  );
  expect(await printed('report', '--from', '2020-01-01')).toMatch(/is no longer kept.*is not all in yet/s);
});

test('staff give a tenant a billing day and a plan, and the decision API shows its pool', async () => {
  const { file, printed, post } = await setUp();
  await serve(file);
  await post('charge', { caller: { user: 'ann', tenant: 'acme', person: true }, cost: '$3' });
  expect(await printed('override', '--tenant', 'acme', '--renews-on', '15')).toContain('billing day 15');
  expect(await printed('override', '--tenant', 'acme', '--plan', 'team')).toContain('plan team, billing day 15.');
  const [pool] = (await post('pools', { tenant: 'acme' })).pools;
  expect(pool).toMatchObject({ limit: 1_000_000_000, used: 3_000_000, period: { renewsOn: 15 } });
  expect(new Date(pool.resetsAt).getUTCDate()).toBe(15);
  expect((await runCli(['check', '-c', file])).stdout).toMatch(/a tenant on plan team +\$1,?000 monthly/);
});
