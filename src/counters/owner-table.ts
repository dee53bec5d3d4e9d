import { SweptMap } from '../common/swept-map.ts';
import { nextTurn } from '../common/time.ts';
import { type User, userKey } from '../policy/caller.ts';
import { coversKey, type Erasure, userOfKey } from '../policy/erasure.ts';

/** Asking an erasure about a key takes two digests, so this many take a few milliseconds. */
const KEYS_PER_TURN = 1000;

export interface TableEntry {
  readonly owner: string;
  isDropped: boolean;
}

/** A process's entries for one kind of owner. An entry is dropped once it is idle. */
export class OwnerTable<Entry extends TableEntry> {
  private readonly entries: SweptMap<Entry>;
  private readonly create: (owner: string) => Entry;
  /** How many users have an entry in each tenant. It finds a user's entries, at no cost in memory for each user. */
  private readonly tenants = new Map<string, number>();

  constructor(create: (owner: string) => Entry, isIdle: (entry: Entry) => boolean) {
    this.create = create;
    this.entries = new SweptMap((entry) => {
      if (isIdle(entry)) this.markDropped(entry);
      return entry.isDropped;
    });
  }

  get size(): number {
    return this.entries.size;
  }

  *all(): Generator<Entry> {
    for (const [, entry] of this.entries.entries()) yield entry;
  }

  find(owner: string): Entry | undefined {
    return this.entries.get(owner);
  }

  /** Opening a new owner may drop idle owners of this table. */
  open(owner: string): Entry {
    return this.entries.get(owner) ?? this.add(owner);
  }

  /** In a table of users. With no tenant, it gives the user's entries in every tenant too. */
  ofUser({ user, tenant }: User): Entry[] {
    const tenants = tenant === undefined ? [undefined, ...this.tenants.keys()] : [tenant];
    return tenants.flatMap((tenant) => this.find(userKey({ user, tenant })) ?? []);
  }

  /** In a table of users: those whom an erasure covers. An erasure does not name them, so this asks about each entry. */
  async usersUnder(erasure: Erasure): Promise<User[]> {
    const users: User[] = [];
    let asked = 0;
    for (const { owner } of this.all()) {
      if (coversKey(erasure, owner)) users.push(userOfKey(owner) as User);
      if (++asked % KEYS_PER_TURN === 0) await nextTurn();
    }
    return users;
  }

  delete(entry: Entry): void {
    this.markDropped(entry);
    this.entries.delete(entry.owner);
  }

  clear(): void {
    for (const entry of this.all()) entry.isDropped = true;
    this.entries.clear();
    this.tenants.clear();
  }

  private add(owner: string): Entry {
    this.countInTenant(owner, 1);
    return this.entries.set(owner, this.create(owner));
  }

  private markDropped(entry: Entry): void {
    entry.isDropped = true;
    this.countInTenant(entry.owner, -1);
  }

  private countInTenant(owner: string, change: number): void {
    const tenant = owner.startsWith('["') ? userOfKey(owner)?.tenant : undefined;
    if (tenant === undefined) return;
    const count = (this.tenants.get(tenant) ?? 0) + change;
    if (count > 0) this.tenants.set(tenant, count);
    else this.tenants.delete(tenant);
  }
}
