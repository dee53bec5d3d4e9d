import { setTimeout as sleep } from 'node:timers/promises';
import type { Violation } from '../../quota/decision.ts';
import type { Claim } from '../../quota/rules.ts';
import { SweptMap } from '../../swept-map.ts';
import {
  type Charge,
  type Correction,
  isEnforced,
  isShared,
  NO_VIOLATIONS,
  type Receipt,
  type SharedClaim,
  type Verdict,
} from '../counters.ts';
import type { Arrears, Debt } from './arrears.ts';
import type { Fallback, Place } from './fallback.ts';
import { Lease, type Ticket } from './lease.ts';
import type { Links } from './links.ts';
import type { RedisSettings } from './options.ts';
import { type Answer, changedPools, isBudget, keyOf, type Request, readVerdict, userKeyOf } from './protocol.ts';
import type { Refusals } from './refusals.ts';

export interface ChargerParts extends Pick<RedisSettings, 'prefix' | 'timeoutMs' | 'onOutage'> {
  readonly links: Links;
  readonly refusals: Refusals;
  readonly fallback: Fallback;
  readonly arrears: Arrears;
  /** See `Backups`. */
  restoring(key: string): Promise<boolean> | undefined;
}

/** Where the user's units were put, and those of each shared claim. */
interface Placed extends Verdict, Place {
  readonly tickets: readonly (Ticket | undefined)[];
}

/**
 * A call first takes its units of the shared counters from this process's leases. One script call then judges and
 * charges all of its user's counters, and if those refuse, the leased units go back. Each of these steps falls back
 * on its own, since on Cluster they go to different servers.
 */
export class Charger {
  readonly #parts: ChargerParts;
  readonly #leases = new SweptMap<Lease>((lease) => lease.idle);

  constructor(parts: ChargerParts) {
    this.#parts = parts;
  }

  async charge(charge: Charge): Promise<Verdict> {
    const { links, prefix, onOutage } = this.#parts;
    const { user, holder, claims, shared } = charge;
    const tickets: (Ticket | undefined)[] = [];
    let short = NO_VIOLATIONS;
    for (const claim of shared) {
      const lease = this.#leaseFor(claim);
      const isRefused = short.length > 0 && short.some(isEnforced);
      const taking = isRefused ? lease.check(claim) : lease.take(claim);
      let taken = taking instanceof Promise ? await taking : taking;
      if (taken === undefined && !isRefused) {
        if (onOutage === 'deny') return this.#unavailable(charge, tickets);
        taken = this.#takeLocally(claim);
      }
      if (taken && 'waitMs' in taken) short = [...short, taken];
      tickets.push(taken && 'keep' in taken ? taken : undefined);
    }

    // Even when a shared counter has refused, the user's limits have a say in the remainder and the wait.
    const request: Request = {
      op: short.some(isEnforced) ? 'peek' : 'charge',
      key: userKeyOf(prefix, user),
      holder,
      claims,
    };
    const answer = await links.ask(request);
    if (answer === undefined && (onOutage === 'deny' || links.fault)) return this.#unavailable(charge, tickets);
    const {
      at,
      readings,
      violations: own,
    } = answer ? readVerdict(answer, claims) : this.#decideLocally(charge, request);
    const violations = short.length > 0 ? [...own, ...short] : own;
    const verdict: Placed = { at, readings, violations, local: answer === undefined, tickets };
    this.#learn(charge, verdict, answer);

    const refused = violations.some(isEnforced);
    // The person never waits for the settings store, and so may get a call or two in before a lost budget is back.
    const restoring = holder === undefined || refused ? undefined : this.#parts.restoring(request.key);
    if (restoring && answer && (await Promise.race([restoring, sleep(this.#parts.timeoutMs, false, { ref: false })]))) {
      return this.#chargeAgain(charge, verdict);
    }
    close(shared, tickets, !refused);
    return verdict;
  }

  /** Judges a call by its user's limits alone, and takes nothing. Nothing if Redis is away. */
  async peek(charge: Charge): Promise<Verdict | undefined> {
    const { user, holder, claims } = charge;
    const answer = await this.#parts.links.ask({
      op: 'peek',
      key: userKeyOf(this.#parts.prefix, user),
      holder,
      claims,
    });
    const verdict = answer && readVerdict(answer, claims);
    if (verdict) this.#learn(charge, verdict, answer);
    return verdict;
  }

  async amend(charge: Charge, receipt: Receipt, corrections: readonly Correction[]): Promise<Place> {
    const { refusals, fallback } = this.#parts;
    const { at, local = false, tickets } = receipt as Receipt & Partial<Placed>;
    const own = corrections.filter(({ claim }) => !isShared(claim));
    const amending = [
      own.length > 0 ? this.#amendOwner(charge, { at, local }, own) : undefined,
      ...corrections.map((correction) => {
        if (!isShared(correction.claim)) return undefined;
        if (correction.units < 0) this.#leaseFor(correction.claim).relieve();
        return this.#amendOwner(charge, tickets?.[charge.shared.indexOf(correction.claim)] ?? { at, local }, [
          correction,
        ]);
      }),
    ];
    refusals.forget(charge.user);
    const [place] = await Promise.all(amending);
    refusals.forget(charge.user);
    if (place && !place.local) fallback.amended(charge, own);
    return place ?? { at: this.#parts.links.now(), local };
  }

  /** Returns what is left of every lease. */
  endLeases(): void {
    for (const [, lease] of this.#leases.entries()) lease.end();
  }

  close(): void {
    this.#leases.clear();
  }

  /** The corrections are all to one owner's pools, and go as one request. */
  async #amendOwner(charge: Charge, place: Place, corrections: readonly Correction[]): Promise<Place> {
    const { links, fallback, arrears } = this.#parts;
    // Of what was admitted locally, Redis gets only budgets, so it has no other units to give back.
    const isLocal = ({ claim, units }: Correction): boolean => place.local && units < 0 && !isBudget(claim);
    const remote = corrections.filter((correction) => !isLocal(correction));
    if (remote.length === 0) return fallback.amend(charge, place, corrections);

    const { key, holder } = this.#poolOf(charge, (remote[0] as Correction).claim);
    const claims = remote.map(({ claim, units }) => ({ limit: claim.limit, allowance: 0, units, at: place.at }));
    const request: Request = { op: 'amend', key, holder, claims };
    const answer = await links.ask(request);
    if (answer === undefined) arrears.owe(this.#debts(charge, remote, place.at), request);
    // Local units are given back locally, whatever Redis said.
    const locally = answer ? corrections.filter(({ units }) => place.local && units < 0) : corrections;
    const fallen = await fallback.amend(charge, place, locally);
    return answer ? { at: answer.at, local: false } : fallen;
  }

  #decideLocally(charge: Charge, request: Request): Verdict {
    const { fallback, arrears, links, onOutage } = this.#parts;
    const op = request.op as 'charge' | 'peek';
    const verdict =
      onOutage === 'local' ? fallback.decide(charge, op) : { at: links.now(), readings: [], violations: NO_VIOLATIONS };
    if (op === 'peek' || verdict.violations.some(isEnforced)) return verdict;
    const taken = charge.claims.filter((claim) => !verdict.violations.some(({ limit }) => limit === claim.limit));
    arrears.owe(
      this.#debts(
        charge,
        taken.map((claim) => ({ claim, units: claim.units })),
        verdict.at,
      ),
      request,
    );
    return verdict;
  }

  #takeLocally(claim: SharedClaim): Ticket | Violation {
    const { fallback, arrears, links, onOutage } = this.#parts;
    const at = onOutage === 'local' ? fallback.take(claim) : links.now();
    if (typeof at !== 'number') return at;
    const nobody = { user: '', holder: undefined };
    const ticket: Ticket = {
      at,
      local: true,
      keep: () => arrears.owe(this.#debts(nobody, [{ claim, units: claim.units }], at)),
      giveBack: (units) => void fallback.amend(nobody, ticket, [{ claim, units: -units }]),
    };
    return ticket;
  }

  /** The call was judged against a budget that Redis had lost, and that is now on its way back. */
  #chargeAgain(charge: Charge, verdict: Placed): Promise<Verdict> {
    const taken = charge.claims.filter((claim) => !verdict.violations.some(({ limit }) => limit === claim.limit));
    void this.amend(
      charge,
      verdict,
      taken.map((claim) => ({ claim, units: -claim.units })),
    );
    close(charge.shared, verdict.tickets, false);
    return this.charge(charge);
  }

  #unavailable(charge: Charge, tickets: Placed['tickets']): Verdict {
    const { links } = this.#parts;
    close(charge.shared, tickets, false);
    if (links.fault) throw links.fault;
    return { at: links.now(), readings: [], violations: NO_VIOLATIONS, unavailable: true };
  }

  #learn(charge: Charge, verdict: Verdict, answer: Answer | undefined): void {
    const { refusals, fallback, onOutage } = this.#parts;
    if (answer === undefined || changedPools(answer)) refusals.forget(charge.user);
    if (answer === undefined) return;
    if (verdict.violations.some(isEnforced)) refusals.remember(charge, verdict, answer);
    if (onOutage === 'local') fallback.saw(charge, verdict, answer);
  }

  #debts(charge: Pick<Charge, 'user' | 'holder'>, corrections: readonly Correction[], at: number): Debt[] {
    const budgets = corrections.filter(({ claim }) => isBudget(claim));
    return budgets.map(({ claim, units }) => ({ ...this.#poolOf(charge, claim), limit: claim.limit, units, at }));
  }

  #poolOf(
    { user, holder }: Pick<Charge, 'user' | 'holder'>,
    claim: Claim | SharedClaim,
  ): Pick<Request, 'key' | 'holder'> {
    const { prefix } = this.#parts;
    if (!isShared(claim)) return { key: userKeyOf(prefix, user), holder };
    return { key: keyOf(prefix, `${claim.table}:${claim.owner}`), holder: claim.holder };
  }

  #leaseFor(claim: SharedClaim): Lease {
    if (claim.mark instanceof Lease && !claim.mark.idle) return claim.mark;
    const { links, fallback } = this.#parts;
    const { key } = this.#poolOf({ user: '', holder: undefined }, claim);
    const id = `${claim.holder === undefined ? 'p' : 'a'} ${claim.limit.key} ${key}`;
    const lease = this.#leases.get(id) ?? this.#leases.set(id, new Lease(links, key, fallback));
    claim.mark = lease;
    return lease;
  }
}

function close(claims: readonly SharedClaim[], tickets: Placed['tickets'], admitted: boolean): void {
  for (let i = 0; i < tickets.length; i++) {
    if (admitted) tickets[i]?.keep();
    else tickets[i]?.giveBack((claims[i] as SharedClaim).units);
  }
}
