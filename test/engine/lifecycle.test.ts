import { expect, onTestFinished, test, vi } from 'vitest';
import { reportCost, withQuotas } from '../../src/adapters/fetch.ts';
import { createQuotas, memorySettings } from '../../src/index.ts';

const policy = { user: [{ limit: 100, per: '1m' }] };
const AGENT = { user: 'u', agent: 'a' };

test('a listener that is added after removeAllListeners hears of decisions', async () => {
  const quotas = createQuotas({ policy });
  const listener = vi.fn();
  quotas.events.removeAllListeners().on('decision', listener);
  await quotas.charge(AGENT);
  expect(listener).toHaveBeenCalledOnce();
});

test("a hold's methods work when they are taken off it", async () => {
  const quotas = createQuotas({ policy });
  const used = async () => (await quotas.usage({ user: 'u' })).limits[0].used;
  const { revise, freeSlots, settle, release } = await quotas.hold(AGENT);
  await revise(5);
  await freeSlots();
  expect(await used()).toBe(5);
  await settle(3);
  await release();
  expect(await used()).toBe(3);

  const { detach } = { ...(await quotas.hold(AGENT)) };
  expect(await quotas.release(await detach(1000))).toBe(true);
});

test('after close, a hold rejects what it could no longer store', async () => {
  const quotas = createQuotas({ policy });
  const [open, settled] = [await quotas.hold(AGENT), await quotas.hold(AGENT)];
  await settled.settle(2);
  await quotas.close();
  for (const method of ['settle', 'revise', 'detach'])
    await expect(open[method](5)).rejects.toMatchObject({ code: 'closed' });
  await open.release();
  await settled.settle(2);
});

test('while settings are down, streams in two tenants are checked once a second, and a pause then cuts them', async () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const settings = memorySettings();
  const quotas = createQuotas({ policy, settings });
  onTestFinished(() => quotas.close());
  const end = vi.fn();
  for (const tenant of ['one', 'two']) quotas.onPause({ ...AGENT, tenant }, end);
  const read = vi.spyOn(settings, 'visit').mockRejectedValue(new Error('down'));
  await settings.change({ user: 'u', tenant: 'one' }, { kind: 'pause', agent: 'a', paused: true });
  await vi.advanceTimersByTimeAsync(5000);
  read.mockClear();
  await vi.advanceTimersByTimeAsync(1000);
  expect(read).toHaveBeenCalledTimes(2);
  read.mockRestore();
  await vi.advanceTimersByTimeAsync(1000);
  expect(end).toHaveBeenCalledExactlyOnceWith('paused');
});

test('after close, a handler is told that its report cannot be stored', async () => {
  const quotas = createQuotas({ policy });
  const route = withQuotas({ quotas, caller: () => AGENT }, async (request) => {
    await quotas.close();
    reportCost(request, 5);
    return new Response();
  });
  await expect(route(new Request('https://api.example.com/'))).rejects.toMatchObject({ code: 'closed' });
});
