import type { AddressInfo } from 'node:net';
import { expect } from 'vitest';
import type { ConfigInput } from '../../../src/gateway/config.ts';
import { startSite } from '../gateway.ts';
import { EVENTUALLY } from '../shared-stores.ts';
import { PRICES } from './bill.ts';
import { type Call, callModel, type Target } from './clients.ts';
import { mockProviders, PROVIDER_KEY, type Script } from './server.ts';

/** Gives the script for each attempt at a call, from 0. */
type Answer = (attempt: number) => Script | Promise<Script>;

/** A policy that counts tokens, money and calls in flight. An agent gets half of each. */
export const policyOf = ({ tokens = 1e9, money = '$1000' } = {}) => ({
  user: [
    { limit: tokens, unit: 'tokens', resets: 'monthly' },
    { limit: money, resets: 'monthly' },
    { concurrent: 1000 },
  ],
});

/** A real gateway that meters the mock providers, and knows their key. */
export async function startMeteredSite(config: Partial<ConfigInput> = {}) {
  const answers: { answer: Answer; attempts: number }[] = [];
  const providers = mockProviders((request) => {
    const entry = answers[Number(request.headers['x-request-id'])];
    return entry.answer(entry.attempts++);
  });
  const site = await startSite(
    {
      policy: policyOf(),
      routes: [
        { match: 'POST /v1/*', meter: 'llm' },
        { match: 'POST /v1beta/*', meter: 'llm' },
      ],
      prices: PRICES,
      upstreamHeaders: {
        authorization: `Bearer ${PROVIDER_KEY}`,
        'x-api-key': PROVIDER_KEY,
        'x-goog-api-key': PROVIDER_KEY,
      },
      timeouts: { report: '100ms' },
      ...config,
    },
    providers,
  );

  /** The headers that make the mock give this answer. */
  const headersFor = (answer: Answer) => ({ 'x-request-id': String(answers.push({ answer, attempts: 0 }) - 1) });

  return {
    ...site,
    headersFor,
    /** The mock itself, with no gateway before it. */
    direct: { url: `http://127.0.0.1:${(site.upstream.address() as AddressInfo).port}`, apiKey: PROVIDER_KEY },
    /** The gateway, for an agent of this user. Its token is its API key. */
    agentOf: async (user: string): Promise<Target> => ({
      url: site.gateway.url,
      apiKey: await site.issuer.sign({ sub: user, client_id: 'a1' }),
    }),
    callModel: (target: Target, call: Call, answer: Answer, onText?: (text: string) => void) =>
      callModel(target, { ...call, headers: headersFor(answer) }, onText),
    /** What the user has been charged, once none of its calls is open. */
    async billOf(user: string) {
      const used = async () => (await site.gateway.quotas.usage({ user })).limits.map((limit) => limit.used);
      if ((await used())[2] > 0) await expect.poll(async () => (await used())[2], EVENTUALLY).toBe(0);
      const [tokens, microusd] = await used();
      return { tokens, microusd };
    },
  };
}
