import { HOUR_MS } from '../../model/period.ts';
import { byTable, type Call, type Table } from '../counters.ts';
import { OwnerTable } from '../owner-table.ts';
import { Replica, type ReplicaContext } from './replica.ts';

/** A replica is kept this long after its last append, or while its use lasts if a caller is near a limit. */
const KEEP_MS = HOUR_MS;
/** Even a replica that holds nothing is kept this long, since it knows of recent refusals. */
const LEAST_KEEP_MS = 2000;

/** A process's replicas. Dropping one loses no use; it only leaves the process less to go on in an outage. */
export class Replicas {
  readonly users: OwnerTable<Replica>;
  private readonly tables: Readonly<Record<Table, OwnerTable<Replica>>>;
  private readonly context: ReplicaContext;

  constructor(context: ReplicaContext) {
    const mayDrop = (replica: Replica): boolean => this.mayDrop(replica);
    this.tables = byTable((table) => new OwnerTable((owner) => new Replica(table, owner, context), mayDrop));
    this.users = this.tables.user;
    this.context = context;
  }

  /** Use it at once: an idle replica may be dropped while its user waits for something else. */
  open(table: Table, owner: string): Replica {
    return this.tables[table].open(owner);
  }

  ofCaller({ handle, user }: Call): Replica {
    return handle.isDropped ? this.users.open(user) : (handle as Replica);
  }

  *all(): Generator<Replica> {
    for (const table of Object.values(this.tables)) yield* table.all();
  }

  clear(): void {
    for (const table of Object.values(this.tables)) table.clear();
  }

  private mayDrop(replica: Replica): boolean {
    const { clock } = this.context;
    const idleMs = Math.abs(clock.steady() - replica.syncedAt);
    if (!replica.isIdle || idleMs < LEAST_KEEP_MS) return false;
    const now = clock.now();
    // A refund of use that this replica has not seen shows in no view, but must still reach the store.
    if (replica.unstored.some(({ update }) => update.changes.some(({ expiresAt }) => expiresAt > now))) return false;
    if (replica.view().expiresAt <= now) return true;
    return idleMs > KEEP_MS && replica.table === 'user' && !replica.isNearLimit && replica.unstored.length === 0;
  }
}
