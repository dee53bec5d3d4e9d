// Credit pays for use beyond an owner's budgets. Its ledger is part of the owner's state, and changes in the same step as the
// use, so no two processes and no two periods can spend the same credit.
//
// The ledger refuses nothing. Whoever makes a call first raises each budget by `creditUnder`, and the usual rules do the rest.

import type { AppliedLimit } from './applied-limit.ts';
import { DAY_MS } from './period.ts';

/** The `until` of credit that lasts. */
export const FOREVER = Date.UTC(2200, 0);

/** For so long after a period or a lot has ended, a call that began before then can still be settled against it. */
const LATE_MS = 2 * DAY_MS;

/** A refund never has to reach further back. */
const MAX_PAYMENTS = 16;

/** What the settings say of an owner's credit in one unit. A log stores it, so every later release must read it. */
export interface CreditTerms {
  readonly unit: string;
  readonly budgets: readonly Budget[];
  /** `spent` is as of the latest top-up, and counts only in a ledger that lacks the lot, as in a new store. */
  readonly lots: readonly Readonly<Lot>[];
}

/** One period of one budget. */
export interface Budget {
  readonly key: string;
  readonly endsAt: number;
  /** Without credit. */
  readonly size: number;
  /** What was used of it before the owner had any credit. Credit does not pay for that. */
  readonly usedBefore: number;
}

/** All top-ups that end at the same time. */
export interface Lot {
  readonly until: number;
  amount: number;
  spent: number;
}

/** What a ledger knows of one period of one budget. */
interface BudgetAccount extends Pick<Budget, 'key' | 'endsAt'> {
  /** Null while the owner's plan has no such budget. */
  size: number | null;
  /** How much use needs no credit: `size`, or what had been used when that was lowered. */
  free: number;
  used: number;
  /** The credit that was spent in this period, whichever budget needed it. Such use takes nothing from `free`. */
  paid: number;
  /** What had been paid when a budget was last raised. That stays spent, though the budget would now cover it. */
  final: number;
}

/** An owner's credit in one unit: the top-ups that pay (`lots`), and the budgets that they pay for (`accounts`). */
export interface Ledger {
  readonly unit: string;
  /** When the first period in its terms ends. Later use waits for the next terms, which have the new period. */
  termsEnd: number;
  /** The period that ends soonest comes first, and so does the lot in `lots`. */
  accounts: BudgetAccount[];
  lots: Lot[];
  /** The latest spending, newest last. There is a new entry whenever it turns to another lot. */
  payments: { readonly until: number; units: number }[];
}

/** A snapshot stores it, so every later release must read it. */
export interface Credit {
  /** When it was begun, which tells it from one that the store has lost. */
  readonly since: number;
  /** The latest terms as JSON, so that a process can tell quickly whether they are its own. */
  terms: string;
  ledgers: Ledger[];
}

/** What is needed here of an `OwnerState`. */
interface Owner {
  credit: Credit | undefined;
  usedUntil(key: string, expiresAt: number): number;
  keepUntil(time: number): void;
}

/** More use, or less, in the period that ends at `expiresAt`. */
interface UseChange {
  readonly limit: { readonly key: string };
  readonly expiresAt: number;
  readonly units: number;
}

const NO_CHANGES: readonly UseChange[] = [];

/** Use from here on is paid for by these terms. Call `payFromCredit` next. */
export function setTerms(owner: Owner, terms: readonly CreditTerms[], now: number): void {
  const ledgers = owner.credit?.ledgers ?? [];
  for (const { unit } of terms)
    if (!ledgers.some((ledger) => ledger.unit === unit))
      ledgers.push({ unit, termsEnd: 0, accounts: [], lots: [], payments: [] });
  for (const ledger of ledgers) {
    const { budgets = [], lots = [] } = terms.find(({ unit }) => unit === ledger.unit) ?? {};
    setBudgets(ledger, budgets, now);
    setLots(ledger, lots, now);
    ledger.termsEnd = Math.min(FOREVER, ...budgets.map(({ endsAt }) => endsAt));
    for (const { endsAt } of ledger.accounts) owner.keepUntil(endsAt + LATE_MS);
  }
  owner.credit = { since: owner.credit?.since ?? now, terms: JSON.stringify(terms), ledgers };
}

/**
 * Pays for whatever use is beyond a budget, and takes back what was paid for use that has been refunded. The counters
 * forget a period when it ends, so what is settled later is taken from `changes`.
 */
export function payFromCredit(owner: Owner, now: number, changes = NO_CHANGES): void {
  for (const ledger of owner.credit?.ledgers ?? []) {
    const lateTimes: number[] = [];
    for (const account of ledger.accounts) {
      const { key, endsAt } = account;
      if (now < endsAt) account.used = owner.usedUntil(key, endsAt);
      for (const { limit, expiresAt, units } of now < endsAt ? NO_CHANGES : changes) {
        if (limit.key !== key || expiresAt !== endsAt) continue;
        account.used += units;
        lateTimes.push(endsAt - 1);
      }
    }
    for (const at of [...lateTimes, now]) if (at < ledger.termsEnd) balance(ledger, at);
    for (const { until, spent } of ledger.lots) if (spent > 0) owner.keepUntil(until + LATE_MS);
  }
}

export function ledgerOf(credit: Credit | undefined, unit: string): Ledger | undefined {
  return credit?.ledgers.find((ledger) => ledger.unit === unit);
}

export function creditLeft({ lots }: Ledger, at: number): number {
  return lots.reduce((sum, lot) => sum + leftOf(lot, at), 0);
}

/** What credit adds to the budget with this key. It stays the same while the credit is spent, until the period ends. */
export function creditUnder(ledger: Ledger, key: string, now: number): number {
  const account = accountsAt(ledger, now).find((one) => one.key === key);
  const credit = account === undefined ? 0 : account.paid + creditLeft(ledger, now);
  return account === undefined || credit === 0 ? 0 : credit + account.free - (account.size as number);
}

/**
 * Whether a call that a budget has refused will not fit in any later period either, since spent credit does not come
 * back. Such a call is `too-costly`.
 */
export function outgrowsCredit({ credit }: Owner, limit: AppliedLimit, units: number, now: number): boolean {
  return (credit?.ledgers ?? []).some((ledger) => {
    const account = accountsAt(ledger, now).find(({ key }) => key === limit.key);
    const nextSize = account ? (account.size as number) + creditLeft(ledger, account.endsAt) : Infinity;
    return units > Math.ceil((limit.allowance / limit.size) * nextSize);
  });
}

/** For what is read from a store. It may throw instead of saying no. */
export function isCredit({ since, terms, ledgers }: Credit): boolean {
  const figures = ledgers.flatMap(({ termsEnd, accounts, lots, payments }) => [
    termsEnd,
    ...payments.flatMap(({ until, units }) => [until, units]),
    ...accounts.flatMap(({ endsAt, size, free, used, paid, final }) => [endsAt, size ?? 0, free, used, paid, final]),
    ...lots.flatMap(({ until, amount, spent }) => [until, amount, spent]),
  ]);
  return typeof terms === 'string' && [since, ...figures].every(Number.isFinite);
}

/** Like `isCredit`. */
export function areTerms(terms: readonly CreditTerms[]): boolean {
  const figures = terms.flatMap(({ budgets, lots }) => [
    ...budgets.flatMap(({ endsAt, size, usedBefore }) => [endsAt, size, usedBefore]),
    ...lots.flatMap(({ until, amount, spent }) => [until, amount, spent]),
  ]);
  return figures.every(Number.isFinite);
}

function setBudgets(ledger: Ledger, budgets: readonly Budget[], now: number): void {
  const isFor = (account: BudgetAccount, { key, endsAt }: Budget): boolean =>
    account.key === key && account.endsAt === endsAt;
  for (const account of ledger.accounts) {
    // A period that has ended keeps its size, unless its budget is gone.
    if (account.endsAt <= now && budgets.some(({ key }) => key === account.key)) continue;
    const size = budgets.find((budget) => isFor(account, budget))?.size ?? null;
    if (size === account.size) continue;
    if ((size ?? Infinity) > (account.size ?? Infinity)) for (const one of ledger.accounts) one.final = one.paid;
    const covered = Math.min(account.size === null ? Infinity : account.free, account.used - account.paid);
    account.free = Math.max(size ?? 0, covered);
    account.size = size;
  }
  const accounts = ledger.accounts.filter(({ endsAt }) => now < endsAt + LATE_MS);
  for (const budget of budgets) {
    const { key, endsAt, size, usedBefore } = budget;
    const account = accounts.find((one) => isFor(one, budget));
    if (account) account.free = Math.max(account.free, usedBefore);
    else accounts.push({ key, endsAt, size, free: Math.max(size, usedBefore), used: 0, paid: 0, final: 0 });
  }
  ledger.accounts = accounts.sort((a, b) => a.endsAt - b.endsAt);
}

/** The terms may come from a process that has yet to hear of a top-up, so what was spent of a lot is never dropped early. */
function setLots(ledger: Ledger, given: CreditTerms['lots'], now: number): void {
  const lots = ledger.lots.filter(({ until }) => now < until + LATE_MS);
  for (const lot of lots) if (now < lot.until) lot.amount = 0;
  for (const { until, amount, spent } of given) {
    const lot = lots.find((one) => one.until === until);
    if (lot) lot.amount = amount;
    else lots.push({ until, amount, spent });
  }
  ledger.lots = lots.sort((a, b) => a.until - b.until);
}

/** Of each budget that applies, the period that `at` lies in. */
function accountsAt({ accounts }: Ledger, at: number): BudgetAccount[] {
  const open = accounts.filter(({ endsAt, size }) => at < endsAt && size !== null);
  return open.filter(({ key }, index) => open.findIndex((one) => one.key === key) === index);
}

/** Use beyond two budgets at once is paid for once. Use beyond all credit waits for a top-up in the same period. */
function balance(ledger: Ledger, at: number): void {
  const accounts = accountsAt(ledger, at);
  let [due, refundable] = [-Infinity, Infinity];
  for (const { used, free, paid, final } of accounts) {
    due = Math.max(due, used - free - paid);
    refundable = Math.min(refundable, paid - final);
  }
  if (accounts.length === 0 || due === 0) return;
  const paid = due > 0 ? spend(ledger, due, at) : -refund(ledger, Math.min(-due, refundable));
  for (const account of accounts) account.paid += paid;
}

/** Gives how much there was to spend. */
function spend({ lots, payments }: Ledger, units: number, at: number): number {
  let rest = units;
  for (const lot of lots) {
    const part = Math.min(rest, leftOf(lot, at));
    if (part === 0) continue;
    const last = payments.at(-1);
    if (last?.until === lot.until) last.units += part;
    else if (payments.push({ until: lot.until, units: part }) > MAX_PAYMENTS) payments.shift();
    lot.spent += part;
    rest -= part;
  }
  return units - rest;
}

/** Undoes the latest spending, so credit that ends never turns into credit that lasts. Gives how much it undid. */
function refund({ lots, payments }: Ledger, units: number): number {
  let rest = units;
  for (let last = payments.at(-1); last && rest > 0; last = payments.at(-1)) {
    const part = Math.min(rest, last.units);
    for (const lot of lots) if (lot.until === last.until) lot.spent -= part;
    last.units -= part;
    rest -= part;
    if (last.units === 0) payments.pop();
  }
  return units - rest;
}

function leftOf({ until, amount, spent }: Lot, at: number): number {
  return at < until ? Math.max(0, amount - spent) : 0;
}
