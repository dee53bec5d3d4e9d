import { SweptMap } from '../common/swept-map.ts';
import { canonicalUserId } from '../policy/letter-case.ts';
import type { Account } from '../settings/rows.ts';
import { UserRecord } from './record.ts';

/** Most users have one account. One with several has a map of them by tenant. */
type Accounts = UserRecord | Map<string | undefined, UserRecord>;

/** The records that this process has in memory, by user. */
export class Records {
  private readonly byUser: SweptMap<Accounts>;
  private readonly now: () => number;

  constructor(now: () => number, isIdle: (record: UserRecord) => boolean) {
    this.now = now;
    this.byUser = new SweptMap((accounts) => {
      const records = listOf(accounts);
      const idle = records.filter(isIdle);
      for (const record of idle) this.drop(record);
      return idle.length === records.length;
    });
  }

  find({ user, tenant }: Account): UserRecord | undefined {
    const accounts = this.byUser.get(canonicalUserId(user));
    if (accounts instanceof UserRecord) return accounts.tenant === tenant ? accounts : undefined;
    return accounts?.get(tenant);
  }

  open(account: Account): UserRecord {
    return this.find(account) ?? this.add(account);
  }

  /** The user's records, in every tenant and in none. The id must be canonical. */
  of(user: string): UserRecord[] {
    return listOf(this.byUser.get(user));
  }

  *all(): Generator<UserRecord> {
    for (const [, accounts] of this.byUser.entries()) yield* listOf(accounts);
  }

  drop(record: UserRecord): void {
    record.isDropped = true;
    const accounts = this.byUser.get(record.user);
    if (accounts instanceof Map && accounts.size > 1) accounts.delete(record.tenant);
    else this.byUser.delete(record.user);
  }

  clear(): void {
    this.byUser.clear();
  }

  private add({ user, tenant }: Account): UserRecord {
    const record = new UserRecord({ user: canonicalUserId(user), tenant }, this.now());
    const others = this.byUser.get(record.user);
    // The sweep that comes with `set` must not drop the user's other record as it is being put back.
    if (others instanceof UserRecord) others.usedAt = record.usedAt;
    if (others instanceof Map) others.set(tenant, record);
    else this.byUser.set(record.user, others ? new Map([others, record].map((one) => [one.tenant, one])) : record);
    return record;
  }
}

function listOf(accounts: Accounts | undefined): UserRecord[] {
  return accounts instanceof UserRecord ? [accounts] : [...(accounts?.values() ?? [])];
}
