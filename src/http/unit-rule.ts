// Which units' limits apply to a route or tool. A route is subject to the units that its cost names, to those that no
// route or tool names, and to those in which it has reported a cost. Its `reports`, if given, replaces the last two.
//
// What is learnt lasts as long as the quotas, and so through a reload. After a restart, a spent budget lets through
// only the calls that start before a route's first report, and those are counted.

import { getOrInsert } from '../common/get-or-insert.ts';
import type { Reporting } from '../engine/hold.ts';
import { amountOf, type Cost, totalsOf } from '../policy/cost.ts';
import type { Quotas } from '../quotas/quotas.ts';

/** What the config says of a route or a tool. */
export interface Priced {
  readonly cost?: Cost | undefined;
  readonly reports?: readonly string[] | undefined;
}

/** The route or tool that a call goes to. */
export interface Spender extends Priced {
  /** The name under which its reported units are remembered. It must stay the same through a reload. */
  readonly key: string;
}

/** For a call that is, or may be, several routes or tools. Its report does not say which of them spent it. */
const SEVERAL = '(several)';
/** Clients choose the names of unlisted tools. Past so many keys, a learnt unit applies to every route and tool. */
const MAX_KEYS = 256;
const EVERY = '(every)';

const learntUnits = new WeakMap<Quotas, Map<string, Set<string>>>();
const sharedRules = new WeakMap<Quotas, UnitRule>();

/** The rule that all middleware and MCP servers on these quotas share, so that each knows what the others name. */
export function unitRuleOf(quotas: Quotas): UnitRule {
  const rule = sharedRules.get(quotas) ?? new UnitRule(quotas);
  sharedRules.set(quotas, rule);
  return rule;
}

/** The rule for one set of routes and tools. */
export class UnitRule {
  readonly #quotas: Quotas;
  readonly #named = new Set<string>();
  /** By key, the units that were reported and not foreseen. */
  readonly #learnt: Map<string, Set<string>>;

  constructor(quotas: Quotas) {
    this.#quotas = quotas;
    this.#learnt = learntUnits.get(quotas) ?? new Map();
    learntUnits.set(quotas, this.#learnt);
  }

  /** Notes the units that a route or tool names. */
  declare({ cost = 1, reports = [] }: Priced): void {
    for (const unit of [...Object.keys(totalsOf(cost)), ...reports]) this.#named.add(unit);
  }

  /** For a call to these routes or tools. There is nothing to say if the policy counts only requests. */
  reportingOf(spenders: readonly Spender[]): Reporting | undefined {
    const { units } = this.#quotas.policy;
    const [first] = spenders;
    if (units.size === 1 || first === undefined) return undefined;
    const key = spenders.every((spender) => spender.key === first.key) ? first.key : SEVERAL;
    const reports: string[] = [];
    for (const unit of units) {
      if (spenders.some((spender) => this.#applies(unit, spender, [spender.key, key, EVERY]))) reports.push(unit);
    }
    return {
      reports,
      learn: (amounts, estimate) => {
        for (const unit in amounts) {
          if (amounts[unit] && !reports.includes(unit) && amountOf(estimate, unit) === undefined)
            this.#learn(key, unit);
        }
      },
    };
  }

  /** The units that apply to a call, whichever of these it turns out to be. */
  commonUnits(prices: readonly Priced[]): string[] {
    return [...this.#quotas.policy.units].filter((unit) => prices.every((price) => this.#applies(unit, price, [])));
  }

  /** `keys` are those whose learnt units count. */
  #applies(unit: string, { cost = 1, reports }: Priced, keys: readonly string[]): boolean {
    if (amountOf(cost, unit) !== undefined) return true;
    if (reports !== undefined) return reports.includes(unit);
    return !this.#named.has(unit) || keys.some((key) => this.#learnt.get(key)?.has(unit));
  }

  #learn(key: string, unit: string): void {
    const hasRoom = this.#learnt.has(key) || this.#learnt.size < MAX_KEYS;
    getOrInsert(this.#learnt, hasRoom ? key : EVERY, () => new Set()).add(unit);
  }
}
