import type { Host } from './counters.ts';

/** A damaged row may be read many times before it is replaced, so it is not named again within this time. */
const QUIET_MS = 60_000;

/** Reports stored counters that cannot be read. If `tell` returns false, for no listener, it emits a warning. */
export function damageReporter(tell: (error: Error) => boolean = () => false): Host['onDamage'] {
  const recent = new Set<string>();
  return (place) => {
    if (recent.has(place)) return;
    if (recent.size === 0) setTimeout(() => recent.clear(), QUIET_MS).unref();
    recent.add(place);
    const error = new Error(`${place} was damaged; what could not be read of it counts as lost`);
    // A listener that throws must not stop the repair.
    queueMicrotask(() => tell(error) || process.emitWarning(error.message, 'GrantquotaWarning'));
  };
}
