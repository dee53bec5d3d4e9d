import { execFileSync } from 'node:child_process';
import { expect, test } from 'vitest';
import { parseAmount, parseLimit, timeParser } from '../../src/cli/support/arguments.ts';

test.each([
  ['$5', 5_000_000, 'microusd'],
  [' $1,250.50 ', 1_250_500_000, 'microusd'],
  ['2,000 requests', 2000, 'requests'],
  ['500k tokens', 500_000, 'tokens'],
  ['4.1M tokens', 4_100_000, 'tokens'],
])('the amount %s is %i %s', (text, size, unit) => {
  expect(parseAmount(text)).toEqual({ size, unit });
});

test.each([
  ['$1.500', /ambiguous/],
  ['€5', /US dollars/],
  ['5$', /dollar sign first/],
  ['1.500 tokens', /a number and its unit/],
  ['1,5 tokens', /a number and its unit/],
  ['5 tokens 6 requests', /a number and its unit/],
])('the amount %s is refused', (text, message) => {
  expect(() => parseAmount(text)).toThrow(message);
});

test.each([
  ['500 requests/1m', { limit: 500, unit: 'requests', per: '1m' }],
  ['500 requests a minute', { limit: 500, unit: 'requests', per: '1 minute' }],
  ['2M tokens per hour', { limit: 2_000_000, unit: 'tokens', per: '1 hour' }],
  ['2M tokens weekly', { limit: 2_000_000, unit: 'tokens', resets: 'weekly' }],
  ['$5/1d', { limit: '$5', per: '1d' }],
  ['$5 / day', { limit: '$5', resets: 'daily' }],
  ['$50/month in Europe/Paris', { limit: '$50', resets: 'monthly', timeZone: 'Europe/Paris' }],
  ['4 concurrent', { concurrent: 4 }],
  ['unlimited money/day', { limit: 'unlimited', unit: 'microusd', resets: 'daily' }],
])('the limit %s is %j', (text, limit) => {
  expect(parseLimit(text)).toEqual(limit);
});

test('whatever a shell leaves of unquoted dollars is refused, with the cause', () => {
  const amounts = ['$5', '$25', '$50', '$5.50', '$1,500', '$150', '$25k', '"$75"'];
  const script = amounts.map((amount) => `echo ${amount}`).join('\n');
  const left = execFileSync('sh', ['-c', script], { encoding: 'utf8' }).split('\n').slice(0, -1);
  expect(left).toEqual(['', '5', '0', '.50', ',500', '50', '5k', '5']);
  for (const text of left) {
    expect(() => parseAmount(text)).toThrow(/a shell takes/);
    for (const period of ['/month', '/1h', ' per day', ' monthly'])
      expect(() => parseLimit(text + period)).toThrow(/a shell takes/);
  }
});

test('a duration is counted from now, and a time that could be read two ways is refused', () => {
  expect((timeParser(1)('7d') - Date.now()) / 86_400_000).toBeCloseTo(7, 2);
  expect((timeParser(-1)('12h') - Date.now()) / 3_600_000).toBeCloseTo(-12, 1);
  for (const text of ['01/02/2027', '7', '1M']) expect(() => timeParser(1)(text)).toThrow(/2027-01-31/);
});
