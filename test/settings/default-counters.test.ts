import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { describe, expect, onTestFinished, test } from 'vitest';
import { createQuotas, memoryCounters } from '../../src/index.ts';
import { sqlSettings } from '../../src/sql.ts';
import { EVENTUALLY, usedBy } from '../support/shared-stores.ts';
import { databases, outcome, passing, policy, query } from './databases.ts';

const grant = { user: 'u', agent: 'a' };

async function open(url, options = {}) {
  const quotas = createQuotas({ policy, settings: await sqlSettings({ url }), ...options });
  onTestFinished(() => quotas.close());
  await quotas.ready();
  return quotas;
}

const { all, sqlite } = databases();
const script = fileURLToPath(new URL('one-run.js', import.meta.url));

test.each(['0', '1', '3'])(
  'on SQLite, process.exit() loses no use, %s turns into another write',
  async (turns) => {
    const url = await sqlite.create();
    const run = () => promisify(execFile)(process.execPath, [script, url, turns]);
    expect([await run(), await run()]).toEqual(['50\n', '0\n'].map((stdout) => ({ stdout, stderr: '' })));
  },
  60_000,
);

describe.each(all)('with settings in $name and no counters named', ({ create }) => {
  test('runs that end without close() share one budget and one history', async () => {
    const url = await create();
    const run = () => promisify(execFile)(process.execPath, [script, url]);
    expect([await run(), await run(), await run()]).toEqual(
      ['50\n', '0\n', '0\n'].map((stdout) => ({ stdout, stderr: '' })),
    );
    const quotas = await open(url, { now: () => Date.UTC(2030, 0, 15) });
    expect(await quotas.report({ by: 'grant' })).toMatchObject([{ allowed: 50, refused: 190 }]);
  }, 60_000);

  test('a process that does not charge reads use and changes settings, even if it started first', async () => {
    const url = await create();
    const admin = await open(url);
    await admin.forget({ user: 'someone' });
    const server = await open(url);
    expect(await passing(server, grant, 7)).toBe(7);
    await expect.poll(() => usedBy(admin), EVENTUALLY).toEqual([7]);
    await admin.pause(grant);
    await expect.poll(async () => (await server.charge(grant, { cost: 0 })).reason, EVENTUALLY).toBe('paused');
  });

  test('a second process that charges is told what to do, and takes over once the first has ended', async () => {
    const url = await create();
    const [first, second] = [await open(url), await open(url)];
    await passing(first, grant, 30);
    await expect(second.charge(grant)).rejects.toThrow(/another process.*postgresCounters/);
    await first.close();
    expect(await passing(second, grant, 30)).toBe(20);
  });

  test.each([grant, { user: 'u', person: true }])(
    'close() keeps a first call by %o that is under way',
    async (caller) => {
      const url = await create();
      const first = await open(url);
      const [decision] = await Promise.all([first.charge(caller), first.close()]);
      const second = await open(url);
      await second.charge(caller);
      expect(await usedBy(second)).toEqual([decision.allowed ? 2 : 1]);
    },
  );

  test('two quotas on the same settings object cannot both save', async () => {
    const settings = await sqlSettings({ url: await create() });
    const [first, second] = [createQuotas({ policy, settings }), createQuotas({ policy, settings })];
    onTestFinished(() => first.close());
    await first.charge(grant);
    await expect(second.charge(grant)).rejects.toThrow(/another createQuotas/);
  });

  test('calls are refused while saved use cannot be read, and pass once it can', async () => {
    const url = await create();
    const quotas = await open(url);
    const person = { user: 'u', person: true };
    await query(url, 'alter table grantquota_snapshots rename to hidden');
    expect(await outcome(quotas, person)).toBe('unavailable');
    await query(url, 'alter table hidden rename to grantquota_snapshots');
    expect(await outcome(quotas, person)).toBe('allowed');
  });

  test('memoryCounters saves nothing and takes no lock', async () => {
    const url = await create();
    await passing(await open(url), grant, 50);
    expect(await outcome(await open(url, { counters: memoryCounters() }), grant)).toBe('allowed');
  });
});
