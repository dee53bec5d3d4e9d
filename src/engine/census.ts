import { type Charge, type Counters, isEnforced, type SharedClaim, type Verdict } from '../counters/counters.ts';
import { fairLevel, type Member } from '../model/fair.ts';
import { take } from '../model/judge.ts';
import type { Limit } from '../model/limit.ts';
import { expiryOf, grainOf } from '../model/period.ts';
import { AGENTS, PERSON, Pool } from '../model/pool.ts';
import type { Policy } from '../policy/policy.ts';

const MOST_REFRESH_MS = 1000;
/** More than agents get of a user's pool, since aligned counters hold units for a twentieth longer. */
const SHARED_PERCENT = 93;
/** A process tells the others of this many tenants by name, and of the lighter ones as one. */
const MOST_NAMED = 200;

/** What a process has seen of a tenant. The lighter tenants together have no name. */
type Row = [tenant: string | null, weight: number, people: number, agents: number, hungry: boolean];

interface Tally {
  /** What each tenant has used through this process. */
  readonly tenants: Map<string, Pool>;
  /** Each tenant's part at the present levels. */
  readonly parts: Map<string, Limit>;
  own: Row[];
  others: Row[];
  levels: { readonly all: number; readonly agents: number };
  refreshAt: number;
}

/**
 * Shares the service's capacity among tenants by weight. Each process keeps a tally of who uses and who wants it, and
 * swaps that with the others every twentieth of the window. A call only reads the result.
 */
export class Census {
  readonly #tallies = new Map<string, Tally>();
  readonly #counters: Counters;
  policy: Policy;

  constructor(policy: Policy, counters: Counters) {
    this.policy = policy;
    this.#counters = counters;
  }

  /** A tenant's part of a service limit, as a limit of its own. It always has room for one call. */
  partOf(limit: Limit, tenant: string, units: number): Limit {
    const { parts, levels } = this.#tally(limit);
    let part = parts.get(tenant);
    if (part === undefined || part.period !== limit.period) {
      const weight = this.#weightOf(tenant);
      const size = Math.min(limit.size, Math.floor(weight * levels.all));
      part = { ...limit, size, ceiling: Math.min(size, limit.ceiling, Math.floor(weight * levels.agents)) };
      parts.set(tenant, part);
    }
    return units <= part.ceiling ? part : { ...part, size: Math.max(part.size, units), ceiling: units };
  }

  note({ shared }: Charge, { at, violations, unavailable }: Verdict): void {
    if (unavailable) return;
    const admitted = !violations.some(isEnforced);
    for (const claim of shared) {
      if (claim.table !== 'part') continue;
      const isShort = violations.some(({ scope, limit }) => scope === 'service' && limit.key === claim.limit.key);
      // A tenant that its own limits hold back wants no more than it has.
      if (isShort && violations.every(({ scope, limit }) => scope === 'service' || limit.shadow)) {
        this.#poolOf(claim).setHungry(AGENTS, expiryOf(claim.limit.period, expiryOf(claim.limit.period, at)));
      } else if (admitted) {
        this.add(claim, claim.units, at, at);
      }
      if (at >= this.#tally(claim.limit).refreshAt) this.#refresh(claim.limit.key, at);
    }
  }

  /** Counts `units` more, or fewer, for a call made at `at`. */
  add(claim: SharedClaim, units: number, at: number, now: number): void {
    const pool = this.#poolOf(claim);
    take(pool, pool.open(claim.holder), claim.limit, units, at, now);
  }

  #refresh(key: string, now: number): void {
    const limit = this.policy.service.find((candidate) => candidate.key === key);
    if (limit === undefined) return;
    const tally = this.#tally(limit);
    const { period } = limit;
    tally.refreshAt = now + (period.kind === 'calendar' ? MOST_REFRESH_MS : Math.min(MOST_REFRESH_MS, grainOf(period)));
    tally.own = this.#rowsOf(tally, now);
    level(tally, limit);
    void this.#counters.exchange?.(key, JSON.stringify(tally.own), expiryOf(period, now) - now).then((notes) => {
      if (notes) tally.others = notes.flatMap((note) => JSON.parse(note) as Row[]);
      level(tally, limit);
    });
  }

  #rowsOf({ tenants }: Tally, now: number): Row[] {
    const rows: Row[] = [];
    for (const [tenant, pool] of tenants) {
      if (pool.prune(now)) tenants.delete(tenant);
      else
        rows.push([
          tenant,
          this.#weightOf(tenant),
          pool.heldAt(PERSON, now),
          pool.heldAt(AGENTS, now),
          pool.hungryUntil(AGENTS) > now,
        ]);
    }
    rows.sort((a, b) => Number(b[4]) - Number(a[4]) || b[2] + b[3] - a[2] - a[3]);
    const lighter = rows.splice(MOST_NAMED);
    const sum = (column: 1 | 2 | 3): number => lighter.reduce((total, row) => total + row[column], 0);
    return lighter.length === 0 ? rows : [...rows, [null, sum(1), sum(2), sum(3), false]];
  }

  #poolOf({ limit, owner }: SharedClaim): Pool {
    const { tenants } = this.#tally(limit);
    const pool = tenants.get(owner) ?? new Pool();
    tenants.set(owner, pool);
    return pool;
  }

  #tally({ key }: Limit): Tally {
    let tally = this.#tallies.get(key);
    if (tally === undefined) {
      const levels = { all: Infinity, agents: Infinity };
      tally = { tenants: new Map(), parts: new Map(), own: [], others: [], levels, refreshAt: 0 };
      this.#tallies.set(key, tally);
    }
    return tally;
  }

  #weightOf(tenant: string): number {
    return (this.policy.tenants.get(tenant) ?? this.policy.defaultTenant).weight;
  }
}

/** All of a tenant's calls compete for the whole limit, and its agents' calls for what the reserve leaves. */
function level(tally: Tally, { size, ceiling }: Limit): void {
  const merged = new Map<string | null, { weight: number; all: number; agents: number }>();
  for (const [tenant, weight, people, agents, hungry] of [...tally.own, ...tally.others]) {
    const sum = merged.get(tenant) ?? { weight, all: 0, agents: 0 };
    sum.all += hungry ? Infinity : people + agents;
    sum.agents += hungry ? Infinity : agents;
    merged.set(tenant, sum);
  }
  const levelOf = (capacity: number, column: 'all' | 'agents'): number => {
    const members = [...merged.values()].map((sum): Member => ({ weight: sum.weight, wants: sum[column] }));
    const active = members.filter(({ wants }) => wants > 0);
    return active.length === 0 ? Infinity : fairLevel(capacity, SHARED_PERCENT, active);
  };
  tally.levels = { all: levelOf(size, 'all'), agents: levelOf(ceiling, 'agents') };
  tally.parts.clear();
}
