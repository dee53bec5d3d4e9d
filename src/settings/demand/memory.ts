import { getOrInsert } from '../../common/get-or-insert.ts';
import { SweptMap } from '../../common/swept-map.ts';
import { DAY_MS } from '../../model/period.ts';
import { userKey } from '../../policy/caller.ts';
import type { Erasure } from '../../policy/erasure.ts';
import type { Account } from '../rows.ts';
import { type DemandStore, KEPT_DAYS, type Peak, type PeakQuery } from './store.ts';

interface UserPeaks {
  readonly account: Account;
  readonly byDay: Map<number, number>;
}

export class MemoryDemand implements DemandStore {
  /** By the limit's key, and then the user's. */
  readonly #limits = new Map<string, SweptMap<UserPeaks>>();
  readonly #now: () => number;

  constructor(now: () => number) {
    this.#now = now;
  }

  add(peaks: readonly Peak[]): void {
    for (const { account, key, day, size } of peaks) {
      const users = getOrInsert(this.#limits, key, () => new SweptMap<UserPeaks>((user) => this.#prune(user) === 0));
      const user = userKey(account);
      const known = users.get(user);
      if (known) known.byDay.set(day, Math.max(size, known.byDay.get(day) ?? 0));
      else users.set(user, { account, byDay: new Map([[day, size]]) });
    }
  }

  async highest({ key, firstDay, lastDay, tenant }: PeakQuery): Promise<number[]> {
    const sizes: number[] = [];
    for (const [, { account, byDay }] of this.#limits.get(key)?.entries() ?? []) {
      if (tenant !== undefined && account.tenant !== tenant) continue;
      let highest = 0;
      for (const [day, size] of byDay) if (firstDay <= day && day <= lastDay) highest = Math.max(highest, size);
      if (highest > 0) sizes.push(highest);
    }
    return sizes;
  }

  erase(erasure: Erasure): void {
    for (const users of this.#limits.values())
      for (const [user, { account }] of users.entries()) if (erasure(account)) users.delete(user);
  }

  clear(): void {
    for (const users of this.#limits.values()) users.clear();
  }

  /** Drops the days that are no longer kept, and says how many are left. */
  #prune({ byDay }: UserPeaks): number {
    for (const day of byDay.keys()) if ((day + KEPT_DAYS) * DAY_MS <= this.#now()) byDay.delete(day);
    return byDay.size;
  }
}
