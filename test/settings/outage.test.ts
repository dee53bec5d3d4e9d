import { expect, onTestFinished, test, vi } from 'vitest';
import { hasPostgres, startPostgres } from '../support/postgres.ts';
import { startRelay } from '../support/relay.ts';
import { open, outcome } from './databases.ts';

const faults = {
  'crashes and restarts': { begin: ({ server }) => server.crash(), end: ({ server }) => server.restart() },
  'stops answering': {
    begin: ({ relay }) => Object.assign(relay, { dropReplies: true }),
    end: ({ relay }) => Object.assign(relay, { dropReplies: false }),
  },
};

test.skipIf(!hasPostgres).each(Object.keys(faults))(
  'when PostgreSQL %s, known settings apply and nothing is lost',
  async (fault) => {
    const server = await startPostgres();
    onTestFinished(server.stop);
    const url = new URL(server.url);
    const relay = await startRelay(Number(url.port));
    onTestFinished(relay.stop);
    url.port = String(relay.port);
    const health = [];
    const quotas = await open(url.href, { onHealth: (error) => health.push(error?.code) });
    const [paused, free, stranger] = [
      { user: 'ann', agent: 'a' },
      { user: 'ann', agent: 'b' },
      { user: 'bob', agent: 'a' },
    ];
    await quotas.charge(free);
    await quotas.pause(paused);

    await faults[fault].begin({ server, relay });
    const change = quotas.resume(paused).catch((error) => error.code);
    expect(await outcome(quotas, stranger)).toBe('unavailable');
    expect(await change).toBe('settings-unavailable');
    await vi.waitFor(() => expect(health).toEqual(['settings-unavailable']), 10_000);
    expect([await outcome(quotas, paused), await outcome(quotas, free)]).toEqual(['paused', 'allowed']);
    expect(await outcome(quotas, { user: 'bob', person: true })).toBe('allowed');
    expect((await quotas.usage(free)).grants).toHaveLength(2);

    await faults[fault].end({ server, relay });
    await vi.waitFor(() => expect(health).toEqual(['settings-unavailable', undefined]), 20_000);
    expect(await outcome(quotas, stranger)).toBe('allowed');
    await quotas.setShare(free, '5%');
    await quotas.close();
    const hours = (await (await open(server.url)).history(free)).get('b');
    expect(hours.reduce((sum, { allowed }) => sum + allowed, 0)).toBe(2);
  },
);
