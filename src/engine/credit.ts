// Raises a call's budgets by the credit of its user, operator and tenant. See model/credit.ts.

import type { Counters, StateOwner } from '../counters/counters.ts';
import { type Credited, withCredit } from '../users/adjustments/credit.ts';
import type { CompiledLimits } from '../users/compiler.ts';

/** Whose call it is. `user` is as `userKey` spells it. */
export interface Payer {
  readonly user: string;
  readonly renewsOn: number | undefined;
}

export interface CallCredit {
  /** With each budget raised by its owner's credit. */
  readonly compiled: CompiledLimits;
  readonly owners: readonly (StateOwner & Credited)[];
}

/** Works out a call's credit from the states in `known`, without asking a store. */
export function creditOfCall(
  compiled: CompiledLimits,
  { user, renewsOn }: Payer,
  known: Pick<Counters, 'peek'>,
  now: number,
): CallCredit {
  const owners = compiled.credit.map(({ table, owner = user, limits, reserve, topUps }) => {
    const { state } = known.peek(table, owner);
    const periods =
      table === 'user'
        ? compiled.own.forUser(state, renewsOn, now)
        : compiled.shared.flatMap((shared) => (shared.table === table ? shared.limits.at(now) : []));
    return { table, owner, ...withCredit({ limits, reserve }, topUps, state, periods, now) };
  });
  return { compiled: owners.length > 0 ? compiled.raisedTo(owners) : compiled, owners };
}

/**
 * The limits to judge a call by. The terms of a ledger change with each period, top-up and plan, which is just when other
 * processes' spending changes those limits. So storing the terms also brings this process up to date when that matters.
 */
export function limitsWithCredit(
  compiled: CompiledLimits,
  payer: Payer,
  counters: Counters,
  // The first answer may show that the user's month ends on another day, or that the store has lost the ledger.
  tries = 3,
): CompiledLimits | Promise<CompiledLimits> {
  const credit = creditOfCall(compiled, payer, counters, counters.now());
  if (tries === 0) return credit.compiled;
  const steps = credit.owners.map(
    ({ table, owner, newTerms: terms }) =>
      counters.restoring?.(table, owner) ??
      (terms && counters.update(table, owner, { holder: undefined, changes: [], terms })),
  );
  if (!steps.some((step) => step instanceof Promise)) return credit.compiled;
  return Promise.all(steps).then(() => limitsWithCredit(compiled, payer, counters, tries - 1));
}
