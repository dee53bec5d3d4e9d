import { randomUUID } from 'node:crypto';
import { DAY_MS } from '../../model/period.ts';
import { coversKey } from '../../policy/erasure.ts';
import type { UseDatabase } from '../../settings/reports/buffered.ts';
import type { ChangeLog } from '../change-log.ts';
import type { Database } from '../database.ts';
import { createReader } from './read.ts';
import { USE_LOCK } from './schema.ts';
import { Additions } from './write.ts';

/** For how long a batch whose reply was lost can be sent again without counting twice. */
const WRITER_MS = 30 * DAY_MS;

/** SQLite writes on the event loop. On PostgreSQL, each batch holds `USE_LOCK` for several round trips, whatever its size. */
const BATCH_SIZES = { sqlite: 100, postgres: 400 };

export function useIn(database: Database, log: ChangeLog, now: () => number, reportDays: number): UseDatabase {
  const writer = randomUUID();
  return {
    ...createReader(database),
    reportDays,
    batchSize: BATCH_SIZES[database.dialect],
    add({ serial, subtotals }) {
      const { seen } = log;
      return database.writeUnsynced([USE_LOCK], async (queries, defer) => {
        const isErased = await log.erasedSince(queries, seen);
        const latest = { serial, expires_at: now() + WRITER_MS };
        const { numInsertedOrUpdatedRows } = await queries
          .insertInto('use_writers')
          .values({ writer, ...latest })
          .onConflict((conflict) =>
            conflict.column('writer').doUpdateSet(latest).where('use_writers.serial', '<', serial),
          )
          .executeTakeFirstOrThrow();
        if (numInsertedOrUpdatedRows === 0n) return;

        const additions = new Additions(now());
        for (const subtotal of subtotals) {
          const amounts = subtotal.measures();
          if (amounts.length > 0 && !coversKey(isErased, subtotal.account))
            additions.addHour(subtotal.ids, subtotal.hour, amounts);
        }
        additions.write(defer, database.dialect);
      });
    },
  };
}
