import fc from 'fast-check';
import { expect, test } from 'vitest';
import { fairShare } from '../../src/model/fair-share.ts';

/** Serves the members from the lightest up, until one wants at least an equal share of what is left, or is the last. */
function bySorting(capacity, percent, members) {
  const totalWeight = members.reduce((sum, { weight }) => sum + weight, 0);
  // Of members that want the same for their weight, the first is served last.
  const sorted = members.toReversed().sort((a, b) => a.want / a.weight - b.want / b.weight || 0);
  let [left, weightLeft] = [Math.floor((percent * capacity) / 100), totalWeight];
  for (const { want, weight } of sorted.slice(0, -1)) {
    if (want * weightLeft >= left * weight) break;
    left -= want;
    weightLeft -= weight;
  }
  return Math.max(capacity / totalWeight, left / weightLeft);
}

test('two members that want everything share what a third leaves of 90%', () => {
  expect(fairShare(100, 90, [10, Infinity, Infinity])).toBe(40);
});

test.each(['equal', 'different'])(
  'a fair share of members with %s weights is the one that sorting gives',
  (weights) => {
    const want = fc.oneof(fc.nat(10), fc.nat(200), fc.nat(5000), fc.constant(Infinity));
    const weight = weights === 'equal' ? fc.constant(1) : fc.oneof(fc.integer({ min: 1, max: 4 }), fc.constant(1000));
    const members = fc.array(fc.record({ want, weight }), { minLength: 1, maxLength: 30 });
    const property = fc.property(fc.nat(5000), fc.constantFrom(50, 90, 100), members, (capacity, percent, all) => {
      const [wants, given] = [all.map(({ want }) => want), all.map(({ weight }) => weight)];
      const share = fairShare(capacity, percent, wants, weights === 'equal' ? undefined : given);
      expect(share).toBeCloseTo(bySorting(capacity, percent, all), 9);
    });
    fc.assert(property, { seed: 1, numRuns: 2000 });
  },
);
