import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { BatchReader } from '../src/common/batch-reader.ts';

function slowReader(batchSize) {
  const queries = [];
  const reader = new BatchReader(
    (keys) =>
      new Promise((resolve, reject) => queries.push({ keys, answer: () => resolve(keys.map((key) => -key)), reject })),
    batchSize,
  );
  return { reader, queries };
}

test('two queries are in flight at most, and the keys that come meanwhile go together in the next', async () => {
  const { reader, queries } = slowReader(3);
  const reads = [];
  for (let key = 1; key <= 6; key++) {
    reads.push(reader.read(key));
    await nextTurn();
  }
  expect(queries.map(({ keys }) => keys)).toEqual([[1], [2]]);
  for (const query of queries) {
    query.answer();
    await nextTurn();
  }
  expect(queries.map(({ keys }) => keys)).toEqual([[1], [2], [3, 4, 5], [6]]);
  expect(await Promise.all(reads)).toEqual([-1, -2, -3, -4, -5, -6]);
});

test('a query that fails rejects its own keys alone', async () => {
  const { reader, queries } = slowReader(2);
  const reads = Promise.allSettled([1, 2, 3].map((key) => reader.read(key)));
  await nextTurn();
  queries[0].reject(new Error('down'));
  queries[1].answer();
  expect((await reads).map(({ value, reason }) => value ?? reason.message)).toEqual(['down', 'down', -3]);
});
