import { spawn } from 'node:child_process';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { afterEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { createQuotas } from '../../src/index.ts';
import { memoryStore } from '../../src/settings/memory.ts';
import { Settings } from '../../src/users/settings.ts';
import { hasPostgres } from '../support/postgres.ts';
import { databases, open, outcome, query } from './databases.ts';

const { all, postgres } = databases();
const grant = { user: 'ann', agent: 'a' };
const FROZEN = fileURLToPath(new URL('frozen.js', import.meta.url));

describe('a stopped process', () => {
  async function pauseWhileStopped(url, meanwhile = async () => {}) {
    const child = spawn(process.execPath, [FROZEN, url], { stdio: ['ignore', 'pipe', 'inherit'] });
    onTestFinished(() => void child.kill('SIGKILL'));
    const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
    await lines.next();
    await meanwhile();
    await (await open(url)).pause(grant);
    // Repeated, in case the child had printed its line but not yet stopped.
    const continuing = setInterval(() => child.kill('SIGCONT'), 10);
    onTestFinished(() => clearInterval(continuing));
    return JSON.parse((await lines.next()).value);
  }
  const expected = { before: 'allowed', after: ['paused', 'allowed'], errors: [] };

  test.each(all)('refuses the first call of an agent that was paused meanwhile, on $name', async ({ create }) => {
    expect(await pauseWhileStopped(await create())).toEqual(expected);
  });

  test.skipIf(!hasPostgres)('does so too when PostgreSQL has closed its connections', async () => {
    const url = await postgres.create();
    async function closeConnections() {
      const others = 'from pg_stat_activity where datname = current_database() and pid <> pg_backend_pid()';
      expect((await query(url, `select pg_terminate_backend(pid) ${others}`)).length).toBeGreaterThan(2);
      await vi.waitFor(async () => expect(await query(url, `select pid ${others}`)).toEqual([]), 10_000);
    }
    expect(await pauseWhileStopped(url, closeConnections)).toEqual(expected);
  });
});

describe('waiting for a poll', () => {
  afterEach(() => vi.useRealTimers());

  /** Quotas on a store of one grant, whose polls take `state.pollMs`. The grant has called once. */
  async function setUp() {
    vi.useFakeTimers();
    const state = { pollMs: 0, paused: false };
    const store = {
      ...memoryStore(Date.now, 30),
      read: async (queries) =>
        queries.map(() => ({
          defaults: [],
          grants: [
            {
              ...grant,
              firstSeen: Date.now(),
              surplus: false,
              choices: [{ kind: 'pause', paused: state.paused, order: 1 }],
            },
          ],
        })),
      news: vi.fn(async () => {
        const changed = state.paused ? [{ user: 'ann' }] : [];
        if (state.pollMs > 0) await new Promise((resolve) => setTimeout(resolve, state.pollMs));
        return { changed, adjusted: [], erasures: [], deletedKeys: [] };
      }),
    };
    const onHealth = vi.fn();
    const settings = new Settings(store, { onHealth });
    const user = [
      { limit: 100, per: '1h' },
      { limit: 1000, resets: 'daily' },
    ];
    const quotas = createQuotas({ policy: { user }, settings });
    await quotas.charge(grant);
    const freeze = (ms) => vi.setSystemTime(Date.now() + ms);
    const waits = () => settings.visit(grant) instanceof Promise;
    return { state, store, onHealth, quotas, freeze, waits };
  }

  test.each([3000, -3_600_000])('calls share one poll after the clock jumps by %i ms', async (ms) => {
    const { state, store, quotas, freeze, waits } = await setUp();
    freeze(ms);
    state.paused = true;
    expect(await Promise.all([outcome(quotas, grant), outcome(quotas, grant)])).toEqual(['paused', 'paused']);
    expect(store.news).toHaveBeenCalledOnce();
    expect(waits()).toBe(false);
  });

  test.each([
    ['succeeds', 50],
    ['misses its deadline', 60_000],
  ])('a poll from before the freeze does not count, if it %s', async (_, pollMs) => {
    const { state, onHealth, quotas, freeze } = await setUp();
    state.pollMs = pollMs;
    await vi.advanceTimersByTimeAsync(260);
    freeze(3000);
    Object.assign(state, { pollMs: 0, paused: true });
    const first = outcome(quotas, grant);
    await vi.advanceTimersByTimeAsync(2000);
    expect(await first).toBe('paused');
    expect(onHealth).not.toHaveBeenCalled();
  });

  test('a silent store holds up agents once, and the person never', async () => {
    const { state, quotas, freeze, waits } = await setUp();
    state.pollMs = 60_000;
    freeze(3000);
    const first = outcome(quotas, grant);
    expect(await outcome(quotas, { user: 'ann', person: true })).toBe('allowed');
    await vi.advanceTimersByTimeAsync(2000);
    expect(await first).toBe('allowed');
    for (let i = 0; i < 100; i++) {
      expect(waits()).toBe(false);
      await vi.advanceTimersByTimeAsync(100);
    }
  });

  test.each([0, 600, 1500])('no call waits while polls steadily take %i ms', async (pollMs) => {
    const { state, waits } = await setUp();
    state.pollMs = pollMs;
    await vi.advanceTimersByTimeAsync(2000);
    for (let i = 0; i < 200; i++) {
      expect(waits()).toBe(false);
      await vi.advanceTimersByTimeAsync(50);
    }
  });
});
