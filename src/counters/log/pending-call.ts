import type { Violation } from '../../model/decision.ts';
import { NO_VIOLATIONS } from '../../model/explain.ts';
import type { PoolUser } from '../../model/shared-pool.ts';
import type { Call, SharedLimit } from '../counters.ts';
import type { LeasedLimit, OpenLease, Requester } from './leased-limit.ts';
import type { Replica } from './replica.ts';

interface PoolUsers {
  userOf(call: Call, shared: SharedLimit, user: Replica, now: number): PoolUser;
}

/** A call on its way through its shared limits, with the leased units that it has taken until its user's limits judge it. */
export class PendingCall implements Requester {
  readonly call: Call;
  /** In the order of the call's shared limits. */
  readonly leases: (OpenLease | undefined)[];
  violations = NO_VIOLATIONS;
  /** The store is away, and nothing may pass meanwhile. */
  isUnavailable = false;
  /** Why the store cannot be used, if waiting will not cure it. */
  error: Error | undefined = undefined;
  /** The replica of its user's log. */
  user: Replica;
  /**
   * Whether the logs of its user and its shared limits have been read for this call. `away` means that one did not answer
   * and `onOutage` is `allow` or `deny`. That mode then decides, so headroom must not refuse the call first.
   */
  logs: 'unread' | 'read' | 'away' = 'unread';
  private readonly users: PoolUsers;

  constructor(call: Call, user: Replica, users: PoolUsers) {
    this.call = call;
    this.leases = new Array(call.shared.length);
    this.user = user;
    this.users = users;
  }

  isFresh(limit: LeasedLimit): boolean {
    return this.logs !== 'unread' || (this.user.isFresh && limit.isFresh);
  }

  userOf(shared: SharedLimit, now: number): PoolUser {
    const user = this.users.userOf(this.call, shared, this.user, now);
    return this.logs === 'away' ? { ...user, tallyKey: undefined } : user;
  }

  /** Notes the answer of the shared limit at `index`. */
  add(index: number, taken: OpenLease | Violation | Error | undefined): void {
    if (taken === undefined || taken instanceof Error) [this.isUnavailable, this.error] = [true, taken];
    else if ('keep' in taken) this.leases[index] = taken;
    else this.violations = [...this.violations, taken];
  }

  /** An admitted call keeps its leased units, and any other gives them back. */
  close(isAdmitted: boolean): void {
    const { leases, call } = this;
    for (let i = 0; i < leases.length; i++) {
      const units = call.sharedUnits[i] as number;
      if (isAdmitted) leases[i]?.keep(units);
      else leases[i]?.giveBack(units);
    }
  }
}
