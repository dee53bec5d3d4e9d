import { onTestFinished } from 'vitest';
import { type AdminConsoleOptions, adminConsole } from '../../src/console/index.ts';
import { createQuotas, type PolicyInput } from '../../src/index.ts';

export const ORIGIN = 'https://app.example';
export const HOUR = 3_600_000;

export const POLICY = {
  user: [
    { limit: 100, per: '1m' },
    { limit: 10_000, unit: 'tokens', resets: 'daily' },
    { limit: '$20', resets: 'monthly' },
    { limit: 7, per: '1h', shadow: true },
  ],
  plans: { pro: { user: 'unlimited' } },
  operators: { Acme: { clients: ['acme-bot'], limits: [{ limit: 7777, per: '1m' }] } },
  tenant: { limits: [{ limit: 50_000, unit: 'tokens', resets: 'daily' }] },
  service: [{ limit: 8888, per: '1m' }],
} as PolicyInput;

/** The query that opens a change's form, and to which the form posts. */
export const doing = (action: string, target: object) => ({ do: JSON.stringify({ action, target }) });

/** Where a change leads. */
export const after = (place: object, action: string, target: object) =>
  `?${new URLSearchParams({ ...place, done: doing(action, target).do })}`;

/** What a reader sees of some HTML. */
export const textOf = (html: string) =>
  html
    .replace(/<style>.*?<\/style>/s, '')
    .replace(/<[^>]*>/g, ' ')
    .replace(/\s+/g, ' ');

/** A console for Sam of the service's staff, with a clock that stands still. */
export function site(options: Partial<AdminConsoleOptions> = {}, policy = POLICY, stores = {}) {
  const clock = { now: Date.UTC(2026, 5, 10, 12, 30) };
  const now = () => clock.now;
  const quotas = createQuotas({ policy, now, ...stores });
  onTestFinished(() => quotas.close().catch(() => {}));
  const page = adminConsole({ quotas, staff: () => ({ name: 'Sam' }), now, ...options });
  const address = (query) => `${ORIGIN}/admin?${new URLSearchParams(query)}`;
  const get = (query = {}) => page(new Request(address(query)));
  const html = async (query = {}) => (await get(query)).text();

  async function call(caller, times = 1, cost = {}) {
    for (let i = 0; i < times; i++) await quotas.charge(caller, { cost: { requests: 1, ...cost } });
  }

  return {
    clock,
    quotas,
    page,
    call,
    get,
    html,
    /** The text of one panel, or of the whole page. */
    async read(query = {}, panel?: string) {
      const whole = await html(query);
      return textOf(panel ? (new RegExp(`<section id="${panel}".*?</section>`, 's').exec(whole)?.[0] ?? '') : whole);
    },
    post: (query, fields = {}, headers: object = { origin: ORIGIN }) =>
      page(new Request(address(query), { method: 'POST', body: new URLSearchParams(fields), headers })),
    /** Makes agents retry for long enough to count as a loop. */
    async loop(...callers) {
      for (let i = 0; i < 120; i++) {
        clock.now += 100;
        for (const caller of callers) await call(caller);
      }
    },
  };
}
