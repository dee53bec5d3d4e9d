import type { Call, Counters, SharedLimit, StoreVerdict } from '../counters/counters.ts';
import { sharedLimit } from '../counters/shared-limit.ts';
import { type AppliedLimit, expiryOf } from '../model/applied-limit.ts';
import { isEnforced } from '../model/explain.ts';
import { fairShare } from '../model/fair-share.ts';
import type { Limit } from '../model/limit.ts';
import { AGENTS, type Holder, OwnerState, PERSON } from '../model/owner-state.ts';
import { markStarved } from '../model/rules.ts';
import { openPool, roomNeeded } from '../model/transaction.ts';
import { applyUpdate, type Change } from '../model/update.ts';
import { type Policy, tenantOf } from '../policy/policy.ts';

const MAX_REFRESH_MS = 1000;
/** The `percent` for `fairShare`. Agents have 90, but a service limit holds its units for one bucket longer. */
const SHARED_PERCENT = 93;
/** In this last part of its period a budget is not divided, so that shares which nobody claims are not stranded. */
const OPEN_END = 0.05;
/** A process tells the others of this many tenants by name, and of the lighter ones as one. */
const MAX_NAMED = 200;

/** What a process has seen of a tenant. The lighter tenants together have no name. */
type TenantUse = [tenant: string | null, weight: number, people: number, agents: number, starved: boolean];

/** How one service limit is divided among tenants, and the use that this rests on. */
interface Division {
  /** What each tenant has used through this process. Each state has this one limit's pool. */
  readonly tenants: Map<string, OwnerState>;
  /** The limits that the present shares come to, by tenant, for people and for agents. */
  readonly limits: Map<string, { people?: SharedLimit; agents?: SharedLimit }>;
  own: TenantUse[];
  others: TenantUse[];
  /** For each unit of a tenant's weight: the most for all of its calls, and for its agents' calls. */
  shares: { readonly all: number; readonly agents: number };
  refreshAt: number;
}

/**
 * Shares the service's limits among tenants by weight. Each process notes who uses and who wants a limit, and swaps its
 * notes with the other processes once for each bucket of the window. A call only reads the result.
 */
export class TenantShares {
  readonly #divisions = new Map<string, Division>();
  readonly #counters: Counters;
  #policy: Policy;

  constructor(policy: Policy, counters: Counters) {
    this.#policy = policy;
    this.#counters = counters;
  }

  setPolicy(policy: Policy): void {
    this.#policy = policy;
    for (const { limits } of this.#divisions.values()) limits.clear();
  }

  /** A tenant's fair share of a service limit, as a limit of its own. It always has room for one call of `units`. */
  limitFor(whole: Limit, tenant: string, holder: Holder, units: number): SharedLimit {
    const { limits, shares } = this.#divisionOf(whole.key);
    const known = limits.get(tenant) ?? {};
    const callers = holder === undefined ? 'people' : 'agents';
    let share = known[callers];
    if (share === undefined) {
      const weight = this.#weightOf(tenant);
      const size = Math.min(whole.size, Math.max(1, Math.floor(weight * shares.all)));
      const ceiling = Math.min(size, whole.ceiling, Math.max(1, Math.floor(weight * shares.agents)));
      share = sharedLimit('part', tenant, holder, { ...whole, size, ceiling });
      limits.set(tenant, { ...known, [callers]: share });
    }
    const { limit } = share;
    if (units <= limit.ceiling) return share;
    return sharedLimit('part', tenant, holder, { ...limit, size: Math.max(limit.size, units), ceiling: units });
  }

  /** Notes what a call used or wanted of the service's limits. */
  observe({ shared, sharedUnits }: Call, { at, violations, unavailable }: StoreVerdict): void {
    if (unavailable) return;
    const admitted = !violations.some(isEnforced);
    for (const [i, { table, owner, holder, limits }] of shared.entries()) {
      const units = sharedUnits[i] as number;
      if (table !== 'part' || roomNeeded(units) <= 0) continue;
      const limit = limits.at(at)[0] as AppliedLimit;
      const isShort = violations.some(({ scope, limit: { key } }) => scope === 'service' && key === limit.key);
      // A tenant that its own limits hold back wants no more than it has.
      if (isShort && violations.every(({ scope, limit }) => scope === 'service' || limit.shadow)) {
        const state = this.#stateOf(limit.key, owner);
        markStarved(state, openPool(state, limit, at), AGENTS, limit, at);
      } else if (admitted && units > 0) {
        this.add(owner, holder, { limit, expiresAt: expiryOf(limit, at), units }, at);
      }
      const { refreshAt } = this.#divisionOf(limit.key);
      // The second test is for a clock that has been set back.
      if (at >= refreshAt || at < refreshAt - 2 * MAX_REFRESH_MS) this.#refresh(limit, at);
    }
  }

  /** Notes more use by a tenant, or less. */
  add(tenant: string, holder: Holder, change: Change, now: number): void {
    const state = this.#stateOf(change.limit.key, tenant);
    openPool(state, change.limit, now);
    applyUpdate(state, { holder, changes: [change] }, now);
  }

  #refresh(applied: AppliedLimit, now: number): void {
    const { key, kind, bucketMs, startsAt, endsAt } = applied;
    const whole = this.#policy.service.find((limit) => limit.key === key);
    if (whole === undefined) return;
    const division = this.#divisionOf(key);
    division.refreshAt = now + (kind === 'calendar' ? MAX_REFRESH_MS : Math.min(MAX_REFRESH_MS, bucketMs));
    division.own = this.#usesOf(division, now);
    const isEnding = kind === 'calendar' && endsAt - now < (endsAt - startsAt) * OPEN_END;
    divide(division, whole, isEnding);
    void this.#counters.exchange?.(key, JSON.stringify(division.own), expiryOf(applied, now) - now).then((notes) => {
      if (notes) division.others = notes.flatMap(usesIn);
      divide(division, whole, isEnding);
    });
  }

  #usesOf({ tenants }: Division, now: number): TenantUse[] {
    const uses: TenantUse[] = [];
    for (const [tenant, state] of tenants) {
      const [people, agents] = [state.heldAt(0, PERSON, now), state.heldAt(0, AGENTS, now)];
      const starved = state.starvedUntil(0, AGENTS) > now;
      if (people + agents === 0 && !starved) tenants.delete(tenant);
      else uses.push([tenant, this.#weightOf(tenant), people, agents, starved]);
    }
    uses.sort((a, b) => Number(b[4]) - Number(a[4]) || b[2] + b[3] - a[2] - a[3]);
    const lighter = uses.splice(MAX_NAMED);
    const sum = (column: 1 | 2 | 3): number => lighter.reduce((total, use) => total + use[column], 0);
    return lighter.length === 0 ? uses : [...uses, [null, sum(1), sum(2), sum(3), false]];
  }

  #stateOf(key: string, tenant: string): OwnerState {
    const { tenants } = this.#divisionOf(key);
    const state = tenants.get(tenant) ?? new OwnerState();
    tenants.set(tenant, state);
    return state;
  }

  #divisionOf(key: string): Division {
    let division = this.#divisions.get(key);
    if (division === undefined) {
      const shares = { all: Infinity, agents: Infinity };
      division = { tenants: new Map(), limits: new Map(), own: [], others: [], shares, refreshAt: 0 };
      this.#divisions.set(key, division);
    }
    return division;
  }

  #weightOf(tenant: string): number {
    return tenantOf(this.#policy, tenant).weight;
  }
}

/** All of a tenant's calls compete for the whole limit, and its agents' calls for what the reserve leaves. */
function divide(division: Division, { size, ceiling }: Limit, isEnding: boolean): void {
  const merged = new Map<string | null, { weight: number; all: number; agents: number }>();
  for (const [tenant, weight, people, agents, starved] of [...division.own, ...division.others]) {
    const sum = merged.get(tenant) ?? { weight, all: 0, agents: 0 };
    sum.all += starved ? Infinity : people + agents;
    sum.agents += starved ? Infinity : agents;
    merged.set(tenant, sum);
  }
  const shareOf = (capacity: number, column: 'all' | 'agents'): number => {
    const active = [...merged.values()].filter((sum) => sum[column] > 0);
    const [wants, weights] = [active.map((sum) => sum[column]), active.map(({ weight }) => weight)];
    return isEnding || active.length === 0 ? Infinity : fairShare(capacity, SHARED_PERCENT, wants, weights);
  };
  division.shares = { all: shareOf(size, 'all'), agents: shareOf(ceiling, 'agents') };
  division.limits.clear();
}

/** A garbled note is left out. Its process posts another within seconds. */
function usesIn(note: string): TenantUse[] {
  try {
    return (JSON.parse(note) as TenantUse[]).filter(([, weight, people, agents]) =>
      [weight, people, agents].every(Number.isFinite),
    );
  } catch {
    return [];
  }
}
