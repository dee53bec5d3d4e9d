import { randomUUID } from 'node:crypto';
import { sql } from 'kysely';
import { DAY_MS } from '../model/period.ts';
import type { StoredEvent } from '../settings/events/store.ts';
import { groupByUser, refusedAfter, type UserRows } from '../settings/rows.ts';
import { type AdmitGrants, type Batch, batchWithout, type SettingsStore } from '../settings/store.ts';
import { append, type ChangeLog, isNobodyErasedAfter } from './change-log.ts';
import type { Database } from './database.ts';
import { CheckFailed } from './deferral.ts';
import { writePeaks } from './demand/store.ts';
import { writeEvents, writeRetries } from './events/store.ts';
import { writePlans } from './plans.ts';
import { noteUnwritten } from './reports/coverage.ts';
import { USE_LOCK } from './reports/schema.ts';
import { UseAdditions } from './reports/write.ts';
import { dropExpired, readUsers, writeCalls } from './users.ts';

/** For how long a batch whose reply was lost can be sent again without counting twice. */
const WRITER_MS = 30 * DAY_MS;
const WRITERS = sql.table('use_writers');

/** `SettingsStore.write`. A batch with only calls that passed reads nothing, and so takes one trip to PostgreSQL. */
export function batchWriter(database: Database, log: ChangeLog, now: () => number): SettingsStore['write'] {
  const { dialect } = database;
  const writer = randomUUID();

  /** The batch must have nothing of the users who were erased up to the change `seen`. */
  function write(batch: Batch, admit: AdmitGrants, seen: number): Promise<StoredEvent[]> {
    const { serial } = batch;
    const additions = new UseAdditions();
    for (const { ids, hour, amounts } of batch.use) additions.addHour(ids, hour, amounts);
    const newGrants = [...groupByUser(batch.newGrants)];
    const sent = newGrants.flatMap(([, grants]) => grants);
    // Unless a call has passed, a grant's refusal depends on what other processes have stored.
    const passed = batch.calls.filter(({ hasPassed }) => hasPassed);
    const others = batch.calls.filter(({ hasPassed }) => !hasPassed);
    const asked = [
      ...newGrants.map(([user]) => ({ user })),
      ...others.map(({ user, agent }) => ({ user, agents: [agent] })),
    ];
    // A webhook must outlast a power cut.
    const transact = batch.events.length > 0 ? database.write : database.writeUnsynced;

    return transact([USE_LOCK], async (queries, defer) => {
      defer.check('new', sql`not exists (select 1 from ${WRITERS} where writer = ${writer} and serial >= ${serial})`);
      defer.check('erased', isNobodyErasedAfter(seen));
      const stored = asked.length > 0 ? await readUsers(queries, dialect, asked) : [];
      const events = await writeEvents(queries, defer, batch.events, now());

      for (const { grants } of stored.slice(0, newGrants.length)) dropExpired(defer, grants, now());
      const admitted = newGrants.flatMap(([, grants], i) => admit(grants, stored[i] as UserRows));
      writeCalls(defer, dialect, admitted);
      const merged = others.map((call, i) => {
        const row = stored[newGrants.length + i]?.grants.find(({ tenant }) => tenant === call.tenant);
        return { ...call, refusedCall: refusedAfter(row?.refusedCall, call) };
      });
      writeCalls(defer, dialect, [...passed, ...merged]);
      writePlans(defer, dialect, batch.plans);
      additions.write(defer, dialect);
      writePeaks(queries, defer, dialect, batch.peaks);
      writeRetries(queries, defer, batch.retries, now());
      defer(sql`insert into ${WRITERS} (writer, serial, expires_at) values (${writer}, ${serial}, ${now() + WRITER_MS})
        on conflict (writer) do update set serial = excluded.serial, expires_at = excluded.expires_at`);
      noteUnwritten(defer, writer, batch.unwrittenSince, now());
      const corrected = admitted.filter((row, i) => row !== sent[i]);
      for (const user of groupByUser(corrected).keys()) append(defer, { user }, now());
      return events;
    });
  }

  return async (whole, admit) => {
    for (let [batch, seen] = [whole, log.seen]; ; ) {
      try {
        return await write(batch, admit, seen);
      } catch (error) {
        if (!(error instanceof CheckFailed)) throw error;
        if (error.check === 'new') return [];
        const { erasure, last } = await log.erasedAfter(seen);
        [batch, seen] = [batchWithout(batch, erasure), last];
      }
    }
  };
}
