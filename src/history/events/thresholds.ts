import { type Call, type Counters, type StoreVerdict, scopeOfTable } from '../../counters/counters.ts';
import { admittedUse } from '../../counters/views.ts';
import type { Violation } from '../../model/decision.ts';
import { agentOf, judgedAs } from '../../model/holders.ts';
import type { Limit, Scope } from '../../model/limit.ts';
import { DAY_MS } from '../../model/period.ts';
import type { UseTotals } from '../../model/use.ts';
import { userOfKey } from '../../policy/erasure.ts';
import { type Budget, budgetsOf, forEachBudget, limitInForce, type Policies, type SavedCharge } from './budgets.ts';
import { RunningEstimates } from './estimates.ts';
import type { Publisher } from './publisher.ts';
import type { Threshold } from './types.ts';

/**
 * A budget is seldom spent to the last unit, and a busy agent must leave up to a tenth as headroom. So a budget that
 * refuses a call counts as 100% from this percentage on.
 */
const SPENT_PERCENT = 90;

export interface ThresholdParts {
  readonly counters: Counters;
  readonly publisher: Publisher;
  policies(): Policies;
  emit(threshold: Threshold): void;
}

/** One of a budget's caps: the whole, the agents' ceiling or a grant's share. */
interface Cap {
  readonly budget: Budget;
  readonly scope: Scope;
  /** Whether it has just refused a call. */
  readonly hasRefused: boolean;
  /** Absent for a hold, whose limit may have changed since it was charged. */
  readonly limit: Limit | undefined;
}

/**
 * Notices budgets that reach a threshold. It reads only what this process knows, and never asks the counter store.
 *
 * A hold counts once its true cost is known. Until then its estimate counts only if it is detached, is another
 * process's or is ten minutes old. Reservations never count. Units of a shared budget that others have leased do.
 */
export class Thresholds {
  /** Lowest first. */
  percents: readonly number[] = [];
  readonly #parts: ThresholdParts;
  readonly #estimates = new RunningEstimates();

  constructor(parts: ThresholdParts) {
    this.#parts = parts;
  }

  /** False in shadow mode, where no budget is enforced. Callers skip the methods below while it is false. */
  get isOn(): boolean {
    return this.#parts.publisher.wants('threshold') && !this.#parts.policies().policy.shadow;
  }

  afterCharge(call: Call, verdict: StoreVerdict): void {
    forEachBudget(call, verdict, (budget, limit) => this.#checkUse(budget, limit));
  }

  afterRefusal(call: Call, verdict: StoreVerdict): void {
    forEachBudget(call, verdict, (budget, limit) => {
      const violation = verdict.violations.find((found) => found.limit === limit);
      if (violation) this.#checkRefusal(budget, limit, violation);
    });
  }

  onHoldOpened(call: Call, verdict: StoreVerdict): void {
    this.#estimates.add(call, verdict);
  }

  /** For a hold whose cost is known, and is stored once `written` resolves. */
  onHoldCounted(call: Call, verdict: StoreVerdict, written: Promise<unknown> | undefined): void {
    if (written) return void written.then(() => this.onHoldCounted(call, verdict, undefined));
    this.#estimates.delete(call);
    forEachBudget(call, verdict, (budget) => this.#checkUse(budget, undefined));
  }

  /** Any process may settle a detached hold, so this process would never learn that the estimate is gone. */
  onHoldDetached(call: Call): void {
    this.#estimates.delete(call);
  }

  afterSavedHold(charges: readonly SavedCharge[]): void {
    for (const budget of budgetsOf(charges)) this.#checkUse(budget, undefined);
  }

  #checkUse(budget: Budget, limit: Limit | undefined): void {
    const { table, holder } = budget;
    const totals = this.#totalsOf(budget);
    if (table === 'user' && holder !== undefined)
      this.#check({ budget, scope: 'grant', hasRefused: false, limit }, totals);
    this.#check({ budget, scope: table === 'user' ? table : scopeOfTable(table), hasRefused: false, limit }, totals);
  }

  #checkRefusal(budget: Budget, limit: Limit, { scope, reserved, waitMs }: Violation): void {
    if (reserved || waitMs === Infinity) return;
    const { table, holder, applied } = budget;
    const totals = this.#totalsOf(budget);
    // A shared budget refuses agents at their ceiling under its own scope, though the people's reserve is left.
    const isAtCeiling =
      table !== 'user' && holder !== undefined && applied.ceiling - totals.agents < applied.size - totals.used;
    this.#check({ budget, scope: isAtCeiling ? 'agents' : scope, hasRefused: true, limit }, totals);
  }

  #totalsOf({ table, owner, holder, applied }: Budget): UseTotals {
    const { counters } = this.#parts;
    return admittedUse(counters.peek(table, owner), holder, applied.key, counters.now());
  }

  #check(cap: Cap, totals: UseTotals): void {
    const { counters, publisher, policies, emit } = this.#parts;
    const { budget, scope } = cap;
    const withEstimates = measure(cap, totals).reached;
    const highest = this.percents.findLast((percent) => percent <= withEstimates);
    if (highest === undefined) return;
    const now = counters.now();
    const resetsAtMs = budget.applied.endsAt;
    if (resetsAtMs <= now || publisher.knows(keyOf(cap, highest), now)) return;

    const subject = subjectOf(cap);
    if (subject === undefined) return;
    const { used, reached } = measure(cap, this.#estimates.subtractFrom(totals, budget, now));
    const due = this.percents.filter((percent) => percent <= reached && !publisher.knows(keyOf(cap, percent), now));
    if (due.length === 0) return;
    const limit = cap.limit ?? limitInForce(budget, policies(), counters.peek(budget.table, budget.owner).state, now);
    if (limit === undefined) return;
    for (const percent of due) {
      const threshold = { ...subject, scope, limit, percent, used, allowance: allowanceOf(cap), resetsAtMs };
      const { user, tenant } = subject;
      publisher.publish({
        type: 'threshold',
        key: keyOf(cap, percent),
        account: user === undefined ? undefined : { user, tenant },
        // The extra day is for processes whose clocks differ.
        expiresAt: resetsAtMs + DAY_MS,
        data: { ...threshold, limit: { name: limit.name, unit: limit.unit, size: limit.size } },
        emit: () => emit(threshold),
      });
    }
  }
}

function allowanceOf({ scope, budget: { applied } }: Cap): number {
  if (scope === 'grant') return applied.allowance;
  return scope === 'agents' ? applied.ceiling : applied.size;
}

/** What is used under a cap, and the percentage that this counts as. */
function measure(cap: Cap, totals: UseTotals): { readonly used: number; readonly reached: number } {
  const used = cap.scope === 'grant' ? totals.held : cap.scope === 'agents' ? totals.agents : totals.used;
  const percent = (100 * used) / allowanceOf(cap);
  return { used, reached: cap.hasRefused && percent >= SPENT_PERCENT ? 100 : percent };
}

function keyOf(cap: Cap, percent: number): string {
  const { table, owner, holder, applied } = cap.budget;
  // Surplus agents have one share together, so new ids bring no new events.
  const whose = cap.scope === 'grant' ? `${owner.length} ${owner}${judgedAs(holder)}` : owner;
  return `threshold ${table} ${cap.scope} ${applied.key} ${applied.endsAt} ${allowanceOf(cap)} ${percent} ${whose}`;
}

type Subject = Pick<Threshold, 'user' | 'agent' | 'tenant' | 'operator'>;

/** Nothing for an unknown caller's own budget, since there is nobody to warn. */
function subjectOf({ scope, budget: { table, owner, holder } }: Cap): Subject | undefined {
  if (table === 'tenant') return { tenant: owner };
  if (table !== 'user') return owner === '' ? {} : { operator: owner };
  const account = userOfKey(owner);
  return account && scope === 'grant' ? { ...account, agent: agentOf(holder as string) } : account;
}
