import { constants } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';

/** V8 reports a collection as over before it has swept. */
const SWEEP_MS = 500;

/**
 * The longest that a timer is kept waiting during `work`: `collectingMs` from the start to the end of one of V8's full
 * collections, which slows whatever allocates meanwhile, and `otherMs` at any other time.
 */
export async function longestPauses(work) {
  const collections = [];
  const observer = new PerformanceObserver((list) => {
    for (const { detail, startTime, duration } of list.getEntries()) {
      const isOpen = collections.at(-1)?.end === Infinity;
      if (detail.kind === constants.NODE_PERFORMANCE_GC_MINOR) continue;
      if (!isOpen) collections.push({ start: startTime, end: Infinity });
      if (detail.kind === constants.NODE_PERFORMANCE_GC_MAJOR) collections.at(-1).end = startTime + duration + SWEEP_MS;
    }
  });
  observer.observe({ type: 'gc' });

  const pauses = [];
  let last = performance.now();
  const timer = setInterval(() => {
    const now = performance.now();
    if (now - last > 3) pauses.push({ start: last, end: now });
    last = now;
  }, 1);
  await work();
  clearInterval(timer);
  await sleep(100);
  observer.disconnect();

  const longest = { collectingMs: 0, otherMs: 0 };
  for (const { start, end } of pauses) {
    const kind = collections.some((gc) => gc.start < end && start < gc.end) ? 'collectingMs' : 'otherMs';
    longest[kind] = Math.max(longest[kind], end - start);
  }
  return longest;
}
