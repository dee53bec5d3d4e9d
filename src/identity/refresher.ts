/** Fetches keys again on demand: one fetch at a time, and none within `cooldownMs` of the last, failed or not. */
interface Refresher {
  /** Starts a fetch if one is allowed now, and resolves to whether the latest fetch succeeded. */
  refresh(): Promise<boolean>;
  /** Whether the last fetch that ended has failed. */
  isFailing(): boolean;
  /** Whether a fetch has ended, and the next may not start yet. */
  isCoolingDown(): boolean;
}

interface RefresherOptions {
  readonly cooldownMs: number;
  readonly now: () => number;
  readonly onFailure: (cause: Error) => void;
}

export function createRefresher(
  load: () => Promise<void>,
  { cooldownMs, now, onFailure }: RefresherOptions,
): Refresher {
  /** Infinity while a fetch is under way. */
  let retryAtMs = Number.NEGATIVE_INFINITY;
  let failing = false;
  let latest = Promise.resolve(false);

  async function attempt(): Promise<boolean> {
    retryAtMs = Number.POSITIVE_INFINITY;
    try {
      await load();
      failing = false;
    } catch (cause) {
      failing = true;
      onFailure(cause as Error);
    } finally {
      retryAtMs = now() + cooldownMs;
    }
    return !failing;
  }

  /** A clock that goes back makes the wait no longer. */
  const isCoolingDown = (): boolean => now() < retryAtMs && retryAtMs - now() <= cooldownMs;

  return {
    refresh() {
      if (retryAtMs !== Number.POSITIVE_INFINITY && !isCoolingDown()) latest = attempt();
      return latest;
    },
    isFailing: () => failing,
    isCoolingDown,
  };
}
