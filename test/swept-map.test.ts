import { afterEach, expect, test, vi } from 'vitest';
import { SweptMap } from '../src/common/swept-map.ts';

afterEach(() => vi.useRealTimers());

test('a map that grows into shards loses no entry, not even to a walk under way, and frees only the idle', () => {
  vi.useFakeTimers();
  let isIdle = (_value) => false;
  const map = new SweptMap((value) => isIdle(value));
  const ids = Array.from({ length: 70_000 }, (_, id) => id);
  for (const id of ids.slice(0, 1000)) map.set(`key-${id}`, id);
  const walk = map.entries();
  const walked = new Set([walk.next().value[1]]);
  for (const id of ids.slice(1000)) map.set(`key-${id}`, id);
  for (const [, id] of walk) walked.add(id);
  expect(ids.slice(0, 1000).filter((id) => !walked.has(id))).toEqual([]);

  isIdle = (id) => id % 7 > 0;
  vi.advanceTimersByTime(60_000);
  expect(map.size).toBe(10_000);
  expect(ids.filter((id) => map.get(`key-${id}`) === id)).toEqual(ids.filter((id) => id % 7 === 0));
  map.clear();
  expect(vi.getTimerCount()).toBe(0);
});
