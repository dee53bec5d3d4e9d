import { HOUR_MS } from '../model/period.ts';

const DOUBT_MS = 600_000;

/**
 * The time by which to forget expired use. If the clock jumps more than an hour ahead, this stands still for ten minutes
 * before it follows. So a wrong clock that is soon put right does not wipe out everybody's budgets.
 */
export function cautiousClock(now: () => number): () => number {
  let believed = now();
  let believedAt = performance.now();
  let jumpSeenAt: number | undefined;
  return () => {
    const [time, steady] = [now(), performance.now()];
    if (time - believed > steady - believedAt + HOUR_MS) {
      jumpSeenAt ??= steady;
      if (steady - jumpSeenAt < DOUBT_MS) return believed;
    }
    [believed, believedAt, jumpSeenAt] = [time, steady, undefined];
    return time;
  };
}
