import { setTimeout as sleep } from 'node:timers/promises';
import type { Violation } from '../../model/decision.ts';
import { type Charge, isEnforced, NO_VIOLATIONS, type SharedClaim, type Verdict, wasTaken } from '../counters.ts';
import type { Ticket } from './lease.ts';
import type { RedisSettings } from './options.ts';
import {
  type Answer,
  changedPools,
  isBudget,
  isMarked,
  isSlot,
  type Request,
  readVerdict,
  sharedKeyOf,
  userKeyOf,
} from './protocol.ts';
import type { Placed, Settler, SettlerParts } from './settler.ts';

export interface ChargerParts extends SettlerParts, Pick<RedisSettings, 'timeoutMs' | 'onOutage'> {
  readonly settler: Settler;
  /** See `Backups`. */
  restoring(key: string): Promise<boolean> | undefined;
}

/**
 * A call first takes its units of the shared counters from this process's leases. One script call then judges and
 * charges all of its user's counters, and if those refuse, the leased units go back. Each of these steps falls back
 * on its own, since on Cluster they go to different servers.
 */
export class Charger {
  readonly #parts: ChargerParts;

  constructor(parts: ChargerParts) {
    this.#parts = parts;
  }

  async charge(charge: Charge): Promise<Verdict> {
    const { links, leases, prefix, onOutage } = this.#parts;
    const { user, holder, claims, shared } = charge;
    const tickets: (Ticket | undefined)[] = [];
    let short = NO_VIOLATIONS;
    for (const claim of shared) {
      const lease = leases.of(claim);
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
    if (answer === undefined && (onOutage === 'deny' || links.fault)) {
      this.#parts.arrears.undo(request, claims.filter(isMarked));
      return this.#unavailable(charge, tickets);
    }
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

  #decideLocally(charge: Charge, request: Request): Verdict {
    const { fallback, arrears, links, onOutage } = this.#parts;
    const op = request.op as 'charge' | 'peek';
    const verdict =
      onOutage === 'local' ? fallback.decide(charge, op) : { at: links.now(), readings: [], violations: NO_VIOLATIONS };
    const admitted = op === 'charge' && !verdict.violations.some(isEnforced);
    if (admitted) arrears.owe(request, takenBy(charge, verdict).filter(isBudget), verdict.at);
    // Redis may have run the request after all. A refusal costs nothing, and a slot is now held locally.
    arrears.undo(request, charge.claims.filter(admitted ? isSlot : isMarked));
    return verdict;
  }

  #takeLocally(claim: SharedClaim): Ticket | Violation {
    const { fallback, arrears, links, prefix, onOutage } = this.#parts;
    const at = onOutage === 'local' ? fallback.take(claim) : links.now();
    if (typeof at !== 'number') return at;
    const nobody = { user: '', holder: undefined };
    const ticket: Ticket = {
      at,
      local: true,
      keep: () => arrears.owe({ key: sharedKeyOf(prefix, claim), holder: claim.holder }, [claim].filter(isBudget), at),
      giveBack: (units) => void fallback.amend(nobody, ticket, [{ claim, units: -units }]),
    };
    return ticket;
  }

  /** The call was judged against a budget that Redis had lost, and that is now on its way back. */
  #chargeAgain(charge: Charge, verdict: Placed): Promise<Verdict> {
    const refunds = takenBy(charge, verdict).map((claim) => ({ claim, units: -claim.units }));
    void this.#parts.settler.amend(charge, verdict, refunds);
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
}

function takenBy({ claims }: Charge, verdict: Verdict): Charge['claims'] {
  return claims.filter((claim) => wasTaken(claim, verdict));
}

function close(claims: readonly SharedClaim[], tickets: Placed['tickets'], admitted: boolean): void {
  for (let i = 0; i < tickets.length; i++) {
    if (admitted) tickets[i]?.keep();
    else tickets[i]?.giveBack((claims[i] as SharedClaim).units);
  }
}
