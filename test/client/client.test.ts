import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { connect, type Held } from '../../src/client/index.ts';
import { refusalAnswer } from '../../src/http/refusal.ts';
import { QuotaError } from '../../src/index.ts';
import { refusal } from '../../src/model/decision.ts';
import { CHARGE_SECRET as secret, startDecisions } from './gateway.ts';

const ann = { user: 'ann', person: true } as const;
const DOLLAR = 1_000_000;
/** Ends a call at once, since the wait that it asks for is past any deadline here. */
const AWAY = { status: 503, headers: { 'retry-after': '600' } };

async function setUp(options = {}, ...limits: object[]) {
  const site = await startDecisions(...limits);
  const quotas = connect({ url: site.url, secret, ...options });
  return {
    ...site,
    quotas,
    hold: async (options = {}) => (await quotas.hold(ann, { cost: '$3', ...options })) as Held,
  };
}

describe('with a gateway that answers', () => {
  test('a charge counts, and a refusal is a response', async () => {
    const { quotas, used } = await setUp();
    expect(await quotas.charge(ann)).toEqual({ allowed: true, remaining: Infinity, headers: {} });
    expect(await quotas.charge(ann, { cost: '$8' })).toMatchObject({ allowed: true, remaining: 2 * DOLLAR });
    const refused = await quotas.charge(ann, { cost: '$8' });
    if (refused.allowed) expect.unreachable();
    const response = new Response(refused.body, refused);
    expect([response.status, response.headers.has('retry-after'), refused.outage]).toEqual([429, true, undefined]);
    expect(await response.json()).toMatchObject({ reason: 'exhausted' });
    expect(await used()).toEqual([8 * DOLLAR]);
  });

  test("it takes the library's callers and bounds, and another client can settle", async () => {
    const { quotas, url, used } = await setUp();
    const options = { cost: '$1', upTo: { microusd: Infinity }, lifetimeMs: 1500 } as const;
    const held = (await quotas.hold({ user: 'ann', agent: 'a', client: 'c' }, options)) as Held;
    await connect({ url: `${url}/`, secret: `${secret}\n` }).settle(held.id as string, '$2');
    await held.settle('$5');
    expect(await used()).toEqual([2 * DOLLAR]);
  });

  test('a release does not overtake a settlement, and follows one with a bad cost', async () => {
    const { hold, used, seen } = await setUp({}, { concurrent: 4 });
    const [first, second] = [await hold(), await hold()];
    await Promise.all([first.settle('$1'), first.release()]);
    await expect(second.settle(undefined as never)).rejects.toMatchObject({ code: 'invalid-request' });
    await second.release();
    expect(seen.slice(2).map(({ path }) => path)).toEqual(['/v1/settle', '/v1/settle', '/v1/release']);
    expect(await used()).toEqual([4 * DOLLAR, 0]);
  });

  test('a hold waits for a slot, and its signal ends the wait', async () => {
    const { hold, seen } = await setUp({ onOutage: 'allow' }, { concurrent: 1 });
    const running = await hold();
    const waiting = hold({ waitMs: 60_000 });
    await expect.poll(() => seen.length).toBe(2);
    await running.release();
    expect(await waiting).toMatchObject({ allowed: true, id: expect.any(String) });

    const aborter = new AbortController();
    const left = hold({ waitMs: 60_000, signal: aborter.signal });
    await expect.poll(() => seen.length).toBe(4);
    aborter.abort('gone');
    await expect(left).rejects.toBe('gone');
  });
});

describe('when replies are lost', () => {
  test('a charge, a hold, a settlement and a release each count once', async () => {
    const { quotas, hold, faults, seen, used } = await setUp({}, { concurrent: 4 });
    const losing = <T>(call: () => Promise<T>) => {
      faults.push('cut reply', 'cut reply');
      return call();
    };
    await losing(() => quotas.charge(ann, { cost: '$1' }));
    const [first, second] = [await losing(hold), await losing(() => hold({ waitMs: 60_000 }))];
    expect(await used()).toEqual([7 * DOLLAR, 2]);
    await losing(() => first.settle('$2'));
    await losing(() => second.release());
    expect(await used()).toEqual([6 * DOLLAR, 0]);
    expect([seen.length, new Set(seen.flatMap(({ key }) => key ?? [])).size]).toEqual([15, 3]);
  });

  test('under deny, a hold keeps its estimate once, and the refusal is like that of a store outage', async () => {
    const { quotas, faults, used } = await setUp();
    faults.push('cut reply', 'cut reply', AWAY);
    const refused = await quotas.hold(ann, { cost: '$3' });
    if (refused.allowed) expect.unreachable();
    const { body, ...answer } = refusalAnswer(refusal('unavailable', 'service'), ann, 0);
    expect(refused).toMatchObject({ ...answer, reason: 'unavailable', outage: { code: 'unavailable' } });
    expect(JSON.parse(body as string)).toMatchObject(JSON.parse(refused.body));
    expect(await used()).toEqual([3 * DOLLAR]);
  });

  test.each(['cut reply', 'cut request'] as const)(
    'under allow, a hold with a %s counts its true cost',
    async (fault) => {
      const { hold, faults, used } = await setUp({ onOutage: 'allow' }, { concurrent: 4 });
      faults.push(fault, AWAY);
      const held = await hold({ waitMs: 1000 });
      expect(held).toMatchObject({ allowed: true, id: undefined, outage: { code: 'unavailable' } });
      await held.settle('$1');
      expect(await used()).toEqual([DOLLAR, 0]);
    },
  );

  test('such a hold says so if it can no longer be counted', async () => {
    const { hold, faults } = await setUp({ onOutage: 'allow' });
    faults.push(AWAY);
    await expect((await hold({ cost: '$11' })).settle('$1')).rejects.toMatchObject({ code: 'not-counted' });
  });

  test('a release after that counts the true cost, and not the estimate', async () => {
    const { hold, faults, used } = await setUp({ onOutage: 'allow' });
    const other = await hold({ cost: '$9' });
    faults.push(AWAY);
    const held = await hold({ cost: '$2' });
    await expect(held.settle('$3')).rejects.toMatchObject({ code: 'not-counted' });
    await other.settle('$1');
    await held.release();
    expect(await used()).toEqual([4 * DOLLAR]);
  });

  test('a settlement that is not delivered rejects, and a later release delivers it', async () => {
    const { hold, faults, used } = await setUp({ onOutage: 'allow' });
    const held = await hold();
    faults.push(AWAY);
    await expect(held.settle('$1')).rejects.toMatchObject({ code: 'unavailable' });
    expect(await used()).toEqual([3 * DOLLAR]);
    await held.release();
    expect(await used()).toEqual([DOLLAR]);
  });
});

describe('the deadline', () => {
  /** Gives the decision, when it came, and the time and `wait` of each try. With no answer, a try hangs. */
  async function timeline(options: object, answer: (tries: number) => Response | Promise<never> | undefined) {
    vi.useFakeTimers();
    onTestFinished(() => void vi.useRealTimers());
    const [start, tries] = [Date.now(), [] as [number, string?][]];
    const fetch = async (_url: string, { body, signal }: RequestInit) => {
      tries.push([Date.now() - start, JSON.parse(body as string).wait]);
      return answer(tries.length) ?? new Promise<never>((_, reject) => signal?.addEventListener('abort', reject));
    };
    const deciding = connect({ url: 'http://127.0.0.1', secret, fetch }).hold(ann, options);
    const ended = deciding.then((decision) => ({ decision, tookMs: Date.now() - start, tries }));
    await vi.runAllTimersAsync();
    return ended;
  }
  const problem = (status: number, code: string, retryAfter = '') =>
    Response.json({ code, detail: '' }, { status, headers: { 'retry-after': retryAfter } });

  test.each([0, 15_000])('covers all tries at a silent server, after a wait of %i ms', async (waitMs) => {
    const { decision, tookMs, tries } = await timeline({ waitMs }, () => undefined);
    expect([decision.outage?.code, tries.length]).toEqual(['unavailable', 2]);
    expect(tookMs).toBeCloseTo(waitMs + 5000, -1);
  });

  test('is not stretched by a wait if the server is down', async () => {
    const { decision, tookMs, tries } = await timeline({ waitMs: 60_000 }, () => Promise.reject(new TypeError()));
    expect([decision.outage?.code, tries.length]).toEqual(['unavailable', 8]);
    expect(tookMs).toBeLessThan(5000);
  });

  test('Retry-After is honoured, and a retry asks for the rest of the wait', async () => {
    const answers = [problem(409, 'in-progress', '1'), problem(503, 'closed', '2'), Response.json({ allowed: true })];
    const { decision, tries } = await timeline({ waitMs: 2000 }, (count) => answers[count - 1]);
    expect(decision.outage).toBeUndefined();
    expect(tries).toEqual([
      [0, '2000ms'],
      [1000, '1000ms'],
      [3000, '0ms'],
    ]);
  });

  test('a Retry-After beyond it ends the call at once', async () => {
    const { decision, tookMs } = await timeline({}, () => problem(429, 'too-many-replies', '60'));
    expect([decision.outage?.code, tookMs]).toEqual(['unavailable', 0]);
  });
});

describe('a mistake is never an outage', () => {
  test('a wrong secret, a bad call or a wrong address rejects at the first try, even under allow', async () => {
    const { quotas, url, faults, seen, used } = await setUp({ onOutage: 'allow' });
    const codeOf = (call: Promise<unknown>) => call.catch((error) => error instanceof QuotaError && error.code);
    expect(await codeOf(connect({ url, secret: `${secret}x`, onOutage: 'allow' }).charge(ann))).toBe('wrong-secret');
    expect(await codeOf(quotas.charge({ user: 'ann' } as never))).toBe('invalid-caller');
    expect(await codeOf(quotas.charge(ann, { cost: Number.NaN }))).toBe('invalid-request');
    expect(await codeOf(quotas.hold(ann, { costs: 1 } as never))).toBe('invalid-request');
    expect(await codeOf(quotas.hold(ann, { waitMs: -1 }))).toBe('invalid-options');
    faults.push({ status: 500, body: '{"code":"store-misconfigured","detail":""}' });
    expect(await codeOf(quotas.charge(ann))).toBe('store-misconfigured');
    for (const status of [200, 307, 403, 404]) {
      faults.push({ status, headers: { location: url }, body: '<html>' });
      expect(await codeOf(quotas.charge(ann))).toBe('invalid-reply');
    }
    expect([seen.length, await used()]).toEqual([9, [0]]);
  });

  test.each([
    ['url', undefined],
    ['url', '127.0.0.1:9464'],
    ['url', 'http://me:password@127.0.0.1'],
    ['secret', undefined],
    ['secret', `${secret}\n${secret}`],
    ['onOutage', 'local'],
    ['timeoutMs', '5s'],
    ['timeoutMs', 0],
    ['fetch', {}],
    ['timeout', 1000],
  ])('%s: %j fails at construction', (key, value) => {
    expect(() => connect({ url: 'http://127.0.0.1', secret, [key]: value })).toThrow(new RegExp(`^${key} `));
  });
});
