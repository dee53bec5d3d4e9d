import { once } from 'node:events';
import { get } from 'node:http';
import { expect, test, vi } from 'vitest';
import { createQuotas } from '../../src/quotas/create-quotas.ts';
import { FRAMEWORKS } from './frameworks.ts';

const user = [
  { limit: 10, per: '1h' },
  { limit: 1000, unit: 'tokens', resets: 'monthly' },
];

test.each(['Express 5', 'Fastify', 'Hono on Node'])(
  'under %s, a call whose client leaves before the handler pays only its request',
  async (name) => {
    const quotas = createQuotas({ policy: { user } });
    const handle = vi.fn();
    async function caller(source) {
      const { socket } = source.env?.incoming ?? source;
      await Promise.all([once(socket, 'close'), request.destroy()]);
      return { user: 'u', agent: 'a' };
    }
    const account = { quotas, user: caller, allowVolatileSettings: true };
    const url = await FRAMEWORKS[name]([{ quotas, caller, cost: { tokens: 100 } }], account, handle);
    const request = get(url).on('error', () => {});
    const used = async () => (await quotas.usage({ user: 'u' })).limits.map((limit) => limit.used);
    await expect.poll(used).toEqual([1, 0]);
    expect(handle).not.toHaveBeenCalled();
  },
);
