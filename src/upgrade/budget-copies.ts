// Earlier releases copied Redis's long-lived limits to the table `checkpoints`, in a row for each owner and limit, named
// `budget <limit> <prefix>1:{<table>:<owner>}`. A process of such a release may still need them, so they stay where they
// are until they expire.

import { sql } from 'kysely';
import type { Checkpoint, CheckpointName } from '../common/checkpoints.ts';
import { OwnerState } from '../model/owner-state.ts';
import { takeSnapshot } from '../model/snapshot.ts';
import { applyUpdate } from '../model/update.ts';
import type { User } from '../policy/caller.ts';
import { coversKey, erasureOf } from '../policy/erasure.ts';
import type { Database } from '../sql/database.ts';
import { escaped, keyOf, pages, type Tables, unescaped } from '../sql/tables.ts';

interface Copy {
  /** The store's time when it was taken. */
  readonly at: number;
  /** The person is `null`. In format 1 there is no `expiresAt`: all units expire with the row. */
  readonly held: [holder: string | null, units: number, expiresAt?: number][];
}

type Row = Tables['checkpoints'];

export class BudgetCopies {
  readonly #database: Database;
  /** The keys of the limits that have copies. They are looked for once, and there are none once the copies have expired. */
  #limits: Promise<string[]> | undefined;

  constructor(database: Database) {
    this.#database = database;
  }

  /** Each owner's copies as one checkpoint, in the order of `names`. */
  async find(store: string, names: readonly CheckpointName[]): Promise<(Checkpoint | undefined)[]> {
    const limits = await this.#limitsWithCopies();
    const keysOf = ({ table, owner }: CheckpointName): string[] =>
      limits.map((limit) => keyOf(`budget ${limit} ${store}:{${table}:${owner}}`));
    const keys = names.map(keysOf);
    const rows = new Map<string, Row>();
    for (const page of pages(keys.flat())) {
      const query = this.#database.read.selectFrom('checkpoints').selectAll().where('owner_key', 'in', page);
      for (const row of await query.execute()) rows.set(row.owner_key, row);
    }
    return names.map((name, i) => checkpointOf(name, keys[i]?.flatMap((key) => rows.get(key) ?? []) ?? []));
  }

  /** This reads the name of every copy. */
  async erase(user: User): Promise<void> {
    // A key has the id as it is, or as JSON.
    const [plain, quoted] = [user.user, JSON.stringify(user.user)].map(
      (text) => sql`replace(owner, ${escaped(text)}, '') <> owner`,
    );
    const found = await this.#database.scan<Row>(
      sql`select owner_key, owner from ${sql.table('checkpoints')} where owner like 'budget %' and (${plain} or ${quoted})`,
    );
    const erased = found.filter(({ owner }) => {
      const key = /1:\{user:(.*)\}$/s.exec(unescaped(owner))?.[1];
      return key !== undefined && coversKey(erasureOf(user), key);
    });
    for (const keys of pages(erased.map(({ owner_key }) => owner_key))) {
      await this.#database.write(['checkpoints'], (queries) =>
        queries.deleteFrom('checkpoints').where('owner_key', 'in', keys).execute(),
      );
    }
  }

  #limitsWithCopies(): Promise<string[]> {
    const find = sql.raw(this.#database.dialect === 'sqlite' ? 'instr' : 'strpos');
    this.#limits ??= this.#database
      .scan<{ name: string }>(
        sql`select distinct substr(owner, 8, ${find}(substr(owner, 8), ' ') - 1) as name
          from ${sql.table('checkpoints')} where owner like 'budget %'`,
      )
      .then(
        (rows) => rows.map(({ name }) => name),
        (error) => {
          this.#limits = undefined;
          throw error;
        },
      );
    return this.#limits;
  }
}

function checkpointOf(name: CheckpointName, rows: readonly Row[]): Checkpoint | undefined {
  if (rows.length === 0) return undefined;
  const state = new OwnerState();
  let version = 0;
  for (const { owner, data, expires_at } of rows) {
    const { at, held }: Copy = JSON.parse(data);
    const limit = { key: owner.split(' ')[1] as string, bucketMs: 1 };
    version = Math.max(version, 1000 * at);
    for (const [holder, units, expiresAt = expires_at] of held)
      applyUpdate(state, { holder: holder ?? undefined, changes: [{ limit, expiresAt, units }] }, 0);
  }
  const { table, owner } = name;
  return { table, owner, version, data: JSON.stringify(takeSnapshot(state)), expiresAt: state.expiresAt };
}
