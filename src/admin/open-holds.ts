import { randomUUID } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import type { Held } from '../model/decision.ts';
import { type Cost, checkCost } from '../policy/cost.ts';
import { ApiError } from './problem.ts';

export interface OpenHold {
  readonly held: Held;
  /** Those of the policy that it was made under. */
  readonly units: ReadonlySet<string>;
}

const ELSEWHERE =
  'this hold was made by another process, or before a restart, so its estimate stands; ' +
  'send settle and release to the process that answered the hold';

/**
 * The holds that wait for a settlement, by id. One that outlives its lifetime is released. So is the oldest when there
 * are too many: refusing new ones would let one caller's forgotten holds stop everybody.
 */
export class OpenHolds {
  /** Starts each id, which tells a hold that is over from one that was never here. */
  readonly #process = randomUUID();
  readonly #open: LRUCache<string, OpenHold>;

  constructor(max: number, onError: ((error: Error) => void) | undefined) {
    this.#open = new LRUCache({
      max,
      ttlAutopurge: true,
      dispose({ held }, _id, reason) {
        if (reason !== 'delete') held.release().catch((error) => onError?.(error));
      },
    });
  }

  add(hold: OpenHold, lifetimeMs: number): string {
    const id = `${this.#process}.${randomUUID()}`;
    this.#open.set(id, hold, { ttl: lifetimeMs });
    return id;
  }

  /** Settles it, or with no cost releases it. Resolves to whether it was still open. A bad cost leaves it open. */
  async close(id: string, cost?: Cost): Promise<boolean> {
    const maker = /^([\da-f-]{36})\.[\da-f-]{36}$/.exec(id)?.[1];
    if (!maker) throw new ApiError(400, 'invalid-request', 'hold: must be the id that /v1/hold gave');
    if (maker !== this.#process) throw new ApiError(409, 'hold-elsewhere', ELSEWHERE);
    const hold = this.#open.get(id);
    if (!hold) return false;
    if (cost !== undefined) checkCost(cost, hold.units);
    this.#open.delete(id);
    await (cost === undefined ? hold.held.release() : hold.held.settle(cost));
    return true;
  }
}
