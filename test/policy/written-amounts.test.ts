import { expect, onTestFinished, test } from 'vitest';
import { reportCost, withQuotas } from '../../src/adapters/fetch.ts';
import { createQuotas } from '../../src/index.ts';

const ANN = { user: 'ann', person: true } as const;

function start() {
  const quotas = createQuotas({ policy: { user: [{ limit: '$20', resets: 'monthly' }] } });
  onTestFinished(() => quotas.close());
  return { quotas, used: async () => (await quotas.usage({ user: 'ann' })).limits[0].used };
}

test('a cost can be dollars wherever code gives one', async () => {
  const { quotas, used } = start();
  await quotas.charge(ANN, { cost: '$0.01' });
  const held = await quotas.hold(ANN, { cost: '$1', upTo: '$2' });
  await held.revise('$0.50');
  await held.settle('$0.02');
  await quotas.settle(await (await quotas.hold(ANN, { cost: '$1' })).detach(60_000), '$0.04');
  const handler = withQuotas({ quotas, caller: () => ANN, cost: '$1' }, (request) => {
    reportCost(request, '$0.08');
    return new Response('done');
  });
  await (await handler(new Request('http://localhost/'))).text();
  await expect.poll(used).toBe(150_000);
});

test.for([
  ['0.01 USD', /cost must have the dollar sign first/],
  ['$0.0000001', /cost must be dollars .* six decimals/],
  ['5', /cost must be a whole number/],
])('the cost %j is refused with what to write', async ([cost, message]) => {
  await expect(async () => start().quotas.charge(ANN, { cost })).rejects.toThrow(message);
});

test.for(['USD', 'dollars', 'EUR'])('an adjustment in the unit %s says how money is written', async (unit) => {
  const { quotas } = start();
  const limits = [{ limit: 20, unit, resets: 'monthly' }];
  await expect(quotas.override({ user: 'ann' }, { limits })).rejects.toThrow('as in $20');
  await expect(quotas.topUp({ user: 'ann' }, { [unit]: 20 })).rejects.toThrow('as in $20');
});

test.for([
  ['2099-03-31 17:00', 'needs a time zone; write 2099-03-31T17:00Z for UTC'],
  ['2099-03-31T17:00:30', 'needs a time zone; write 2099-03-31T17:00:30Z for UTC'],
  ['2099-03-31 17:00 +02:00', 'must be written as 2099-03-31T17:00+02:00'],
  ['2099-02-31 17:00', 'a day such as'],
])('the time %s is refused with what to write', async ([until, words]) => {
  const limits = [{ limit: '$40', resets: 'monthly' }];
  await expect(start().quotas.override({ user: 'ann' }, { limits, until })).rejects.toThrow(words);
});
