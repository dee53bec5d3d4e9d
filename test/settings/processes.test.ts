import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { hasPgBouncer, startPgBouncer } from '../support/postgres.ts';
import { count, databases, open, outcome } from './databases.ts';

const { all, postgres } = databases();
const pooled = {
  name: 'PostgreSQL behind PgBouncer',
  async create() {
    const url = new URL(await postgres.create());
    const bouncer = await startPgBouncer(url.href);
    onTestFinished(bouncer.stop);
    url.port = String(bouncer.port);
    return url.href;
  },
};
const grant = { user: 'ann', agent: 'a' };
const PAUSER = fileURLToPath(new URL('pauser.js', import.meta.url));
const pauseAndDie = (...args) =>
  promisify(execFile)(process.execPath, [PAUSER, ...args]).catch((end) => end.signal ?? end.stderr);

describe.each(hasPgBouncer ? [...all, pooled] : all)('processes on $name', ({ create }) => {
  test('they can start together, and a change outlasts SIGKILL right behind it', async () => {
    const url = await create();
    const agents = ['a', 'b', 'c'];
    const [ends, , quotas] = await Promise.all([
      Promise.all(agents.map((agent) => pauseAndDie(url, agent))),
      open(url),
      open(url),
      open(url),
    ]);
    expect(ends).toEqual(agents.map(() => 'SIGKILL'));
    expect((await quotas.usage(grant)).grants).toMatchObject(agents.map((agent) => ({ agent, paused: true })));
  });

  test('a pause through one holds on another within a second, in a tenant too, and ends its streams', async () => {
    const url = await create();
    const [one, other] = await Promise.all([open(url), open(url)]);
    const callers = [grant, { ...grant, tenant: 'acme' }];
    const outcomes = () => Promise.all(callers.map((caller) => outcome(other, caller)));
    expect(await outcomes()).toEqual(['allowed', 'allowed']);
    await one.pause(grant);
    await vi.waitFor(async () => expect(await outcomes()).toEqual(['paused', 'paused']), 1000);

    const end = vi.fn();
    other.onPause({ ...grant, agent: 'b' }, end);
    await one.pause({ ...grant, agent: 'b' });
    await vi.waitFor(() => expect(end).toHaveBeenCalledOnce(), 5000);
  });

  test('none of many changes made at once is missed', async () => {
    const url = await create();
    const [reader, ...writers] = await Promise.all([open(url), open(url), open(url)]);
    const grants = Array.from({ length: 60 }, (_, i) => ({ user: `u${i}`, agent: 'a' }));
    const outcomes = async () => new Set(await Promise.all(grants.map((one) => outcome(reader, one))));
    await outcomes();
    // Each writer keeps its ten connections busy. More at once would only queue for one, and time out on a busy machine.
    const unpaused = grants.values();
    await Promise.all(
      Array.from({ length: 20 }, async (_, i) => {
        for (const one of unpaused) await writers[i % 2].pause(one);
      }),
    );
    await vi.waitFor(async () => expect(await outcomes()).toEqual(new Set(['paused'])), 5000);
  });

  test('ids minted across processes get ten shares, each that passes is stored, and then all processes refuse', async () => {
    const url = await create();
    const several = await Promise.all([open(url), open(url), open(url)]);
    const passes = async (quotas, agent) => (await quotas.charge({ ...grant, agent }, { cost: 0 })).allowed;
    const admitted = [];
    let ids = 0;
    async function mint(quotas) {
      const agent = `id-${ids++}`;
      if (!(await passes(quotas, agent))) return false;
      admitted.push(agent);
      return true;
    }
    // No process sees a hundred of its own, so only the database can tell them that the day has had too many.
    for (let i = 0; i < 120; i++) await mint(several[i % 3]);
    for (const { settings } of several) {
      await vi.waitFor(
        async () => expect((await settings.visit(grant)).stateOfNewAgent('next', Date.now())).toBeUndefined(),
        10_000,
      );
    }
    for (const quotas of several) expect(await mint(quotas)).toBe(false);
    await Promise.all(several.map((quotas) => quotas.close()));

    expect(await count(url, 'grants')).toBe(admitted.length);
    const quotas = await open(url);
    const { grants } = await quotas.usage(grant);
    expect(grants.map(({ agent }) => agent)).toEqual(admitted.toSorted());
    expect(grants.filter(({ surplus }) => !surplus)).toHaveLength(10);
    expect([await passes(quotas, admitted.at(-1)), await mint(quotas)]).toEqual([true, false]);
  });

  test('checkpoints are refused to a second live process, and pass on after a close or a SIGKILL', async () => {
    const url = await create();
    const first = await open(url);
    await first.settings.checkpoints.claim();
    expect(await pauseAndDie(url, 'a', 'claim')).toMatch(/QuotaError.*Redis/);
    await first.close();
    expect(await pauseAndDie(url, 'a', 'claim')).toBe('SIGKILL');
    await expect((await open(url)).settings.checkpoints.claim()).resolves.toBeUndefined();
  });
});
