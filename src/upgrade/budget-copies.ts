// Earlier releases copied Redis's long-lived limits to the table `checkpoints`, in a row for each owner and limit, named
// `budget <limit> <prefix>1:{<table>:<owner>}`. A process of such a release may still need them, so they stay where they
// are until they expire.

import { sql } from 'kysely';
import type { Checkpoint, CheckpointName } from '../common/checkpoints.ts';
import { OwnerState } from '../model/owner-state.ts';
import { takeSnapshot } from '../model/snapshot.ts';
import { applyUpdate } from '../model/update.ts';
import { clientOfMachine, type User } from '../policy/caller.ts';
import { coversKey, erasureOf } from '../policy/erasure.ts';
import type { Database } from '../sql/database.ts';
import { escaped, keyOf, pages, type Tables, unescaped } from '../sql/tables.ts';
import { checkpointOfMachine, formerKeyOfMachine } from './former-accounts.ts';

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
    const formerNames = names.map(({ table, owner }) => {
      const former = table === 'user' ? formerKeyOfMachine(owner) : undefined;
      return former === undefined ? undefined : { table, owner: former };
    });
    const [own, former] = await Promise.all([this.#rowsOf(store, names), this.#rowsOf(store, formerNames)]);
    return names.map((name, i) => {
      const shared = checkpointOf(formerNames[i] ?? name, former[i]?.filter(isFormat1) ?? []);
      return checkpointOf(name, own[i] ?? []) ?? (shared && checkpointOfMachine(shared));
    });
  }

  async #rowsOf(store: string, names: readonly (CheckpointName | undefined)[]): Promise<Row[][]> {
    const limits = await this.#limitsWithCopies();
    const keys = names.map((name) =>
      name ? limits.map((limit) => keyOf(`budget ${limit} ${store}:{${name.table}:${name.owner}}`)) : [],
    );
    const rows = new Map<string, Row>();
    for (const page of pages(keys.flat())) {
      const query = this.#database.read.selectFrom('checkpoints').selectAll().where('owner_key', 'in', page);
      for (const row of await query.execute()) rows.set(row.owner_key, row);
    }
    return keys.map((some) => some.flatMap((key) => rows.get(key) ?? []));
  }

  /** This reads the name of every copy. */
  async erase(user: User): Promise<void> {
    const former = { ...user, user: clientOfMachine(user) };
    // A key has the id as it is, or as JSON. A machine's id ends with its former one.
    const [plain, quoted] = [former.user, JSON.stringify(former.user).slice(1)].map(
      (text) => sql`replace(owner, ${escaped(text)}, '') <> owner`,
    );
    const found = await this.#database.scan<Row>(
      sql`select owner_key, owner, data from ${sql.table('checkpoints')} where owner like 'budget %' and (${plain} or ${quoted})`,
    );
    const erased = found.filter((row) => {
      const key = /1:\{user:(.*)\}$/s.exec(unescaped(row.owner))?.[1];
      return (
        key !== undefined && (coversKey(erasureOf(user), key) || (coversKey(erasureOf(former), key) && isFormat1(row)))
      );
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

function isFormat1({ data }: Row): boolean {
  return (JSON.parse(data) as Copy).held.some((held) => held.length === 2);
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
