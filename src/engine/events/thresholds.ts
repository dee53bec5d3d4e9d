import { type Call, type Counters, type StoreVerdict, scopeOfTable, type Table } from '../../counters/counters.ts';
import type { AppliedLimit } from '../../model/applied-limit.ts';
import type { Violation } from '../../model/decision.ts';
import { agentOf, judgedAs } from '../../model/holders.ts';
import type { Limit, Scope } from '../../model/limit.ts';
import type { Holder } from '../../model/owner-state.ts';
import { DAY_MS } from '../../model/period.ts';
import { NOT_COUNTED, roomNeeded } from '../../model/transaction.ts';
import { userOfKey } from '../../policy/erasure.ts';
import type { Publisher } from './publisher.ts';
import type { Threshold } from './types.ts';

/** One budget that a call counts under, and where it is counted. */
export interface Budget {
  readonly table: Table;
  readonly owner: string;
  readonly holder: Holder;
  readonly limit: Limit;
  readonly applied: AppliedLimit;
}

/** Whether thresholds apply. Nobody is held to a shadow limit, so nobody is warned of one. */
export function isEnforcedBudget(table: Table, { kind, isTally, shadow }: AppliedLimit): boolean {
  return kind === 'calendar' && !isTally && !shadow && table !== 'part';
}

/** Notices budgets that reach a threshold. It reads only what this process knows already, and never asks the counter store. */
export class Thresholds {
  /** Lowest first. */
  percents: readonly number[] = [];
  readonly #counters: Counters;
  readonly #publisher: Publisher;
  readonly #emit: (threshold: Threshold) => void;

  constructor(counters: Counters, publisher: Publisher, emit: (threshold: Threshold) => void) {
    this.#counters = counters;
    this.#publisher = publisher;
    this.#emit = emit;
  }

  /** For a call whose true cost has been counted. */
  afterCall(call: Call, verdict: StoreVerdict): void {
    forEachBudget(call, verdict, (budget) => this.check(budget));
  }

  afterRefusal(call: Call, verdict: StoreVerdict): void {
    forEachBudget(call, verdict, (budget, units) => {
      const violation = verdict.violations.find(({ limit }) => limit === budget.limit);
      if (violation) this.#checkRefused(budget, violation, roomNeeded(units));
    });
  }

  check(budget: Budget): void {
    const { table, owner, holder, applied } = budget;
    const { used, held } = this.#counters.knownUse(table, owner, holder, applied.key);
    if (table === 'user' && holder !== undefined) this.#reach(budget, 'grant', held, applied.allowance);
    this.#reach(budget, table === 'user' ? table : scopeOfTable(table), used, applied.size);
  }

  /**
   * A budget is seldom spent to the last unit, so one that refuses a call counts as 100%. That is not so if the call was
   * only very large, or if its caller must leave headroom while more than a tenth is free.
   */
  #checkRefused(budget: Budget, { scope, reserved, waitMs }: Violation, units: number): void {
    if (reserved || waitMs === Infinity) return;
    const { table, owner, holder, applied } = budget;
    const { used, agents, held } = this.#counters.knownUse(table, owner, holder, applied.key);
    let [spent, allowance] = [used, applied.size];
    if (scope === 'grant') [spent, allowance] = [held, applied.allowance];
    if (scope === 'agents') [spent, allowance] = [agents, applied.ceiling];
    const left = Math.min(
      allowance - spent,
      table !== 'user' && holder !== undefined ? applied.ceiling - agents : Infinity,
    );
    if (left < allowance / 2 && left < Math.max(units, allowance / 10))
      this.#reach(budget, scope, spent, allowance, 100);
  }

  #reach(budget: Budget, scope: Scope, used: number, allowance: number, reached = (100 * used) / allowance): void {
    const highest = this.percents.findLast((percent) => percent <= reached);
    if (highest === undefined) return;
    const { owner, holder, limit, applied } = budget;
    const now = this.#counters.now();
    if (applied.endsAt <= now) return;
    // Surplus agents have one share together, so new ids bring no new events.
    const whose = scope === 'grant' ? `${owner.length} ${owner}${judgedAs(holder)}` : owner;
    const keyOf = (percent: number): string =>
      `threshold ${scope} ${limit.key} ${applied.endsAt} ${allowance} ${percent} ${whose}`;
    if (this.#publisher.knows(keyOf(highest), now)) return;
    const subject = subjectOf(budget, scope);
    if (subject === undefined) return;
    for (const percent of this.percents) {
      const key = keyOf(percent);
      if (percent > highest || this.#publisher.knows(key, now)) continue;
      const threshold = { ...subject, scope, limit, percent, used, allowance, resetsAtMs: applied.endsAt };
      const { user, tenant } = subject;
      this.#publisher.publish({
        type: 'threshold',
        key,
        account: user === undefined ? undefined : { user, tenant },
        // The extra day is for processes whose clocks differ.
        expiresAt: applied.endsAt + DAY_MS,
        data: { ...threshold, limit: { name: limit.name, unit: limit.unit, size: limit.size } },
        emit: () => this.#emit(threshold),
      });
    }
  }
}

function forEachBudget(call: Call, verdict: StoreVerdict, visit: (budget: Budget, units: number) => void): void {
  for (let i = 0; i < verdict.applied.length; i++) {
    const [applied, units] = [verdict.applied[i] as AppliedLimit, call.units[i] as number];
    if (units === NOT_COUNTED || !isEnforcedBudget('user', applied)) continue;
    const limit = call.limits.limits[i] as Limit;
    visit({ table: 'user', owner: call.user, holder: call.holder, limit, applied }, units);
  }
  for (const [i, { table, owner, holder, limit, limits }] of call.shared.entries()) {
    const [applied, units] = [limits.at(verdict.at)[0] as AppliedLimit, call.sharedUnits[i] as number];
    if (units !== NOT_COUNTED && isEnforcedBudget(table, applied))
      visit({ table, owner, holder, limit, applied }, units);
  }
}

type Subject = Pick<Threshold, 'user' | 'agent' | 'tenant' | 'operator'>;

/** Nothing for an unknown caller's own budget, since there is nobody to warn. */
function subjectOf({ table, owner, holder }: Budget, scope: Scope): Subject | undefined {
  if (table === 'tenant') return { tenant: owner };
  if (table !== 'user') return owner === '' ? {} : { operator: owner };
  const account = userOfKey(owner);
  return account && scope === 'grant' ? { ...account, agent: agentOf(holder as string) } : account;
}
