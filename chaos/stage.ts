import { setTimeout as sleep } from 'node:timers/promises';
import type { startRelay } from '../test/support/relay.ts';
import type { CountersAddress } from './counters.ts';
import type { LogReader } from './logs.ts';
import type { FaultKind, Rollback } from './record.ts';
import type { Random, WorkloadName } from './workload.ts';

/** The servers that the fleet runs on, and what is done to them. */
export interface Stage {
  readonly counters: CountersAddress;
  /** The default is `mixed`. */
  readonly workload?: WorkloadName;
  /** Each resolves when the servers are fit for use again. */
  readonly faults: readonly (readonly [name: string, kind: FaultKind, inject: () => Promise<unknown>])[];
  openLogs(): Promise<LogReader>;
  /** For counters in PostgreSQL. It is asked once the fleet has closed. */
  deadlocks?(): Promise<number>;
  /** For a stage that shortens logs on purpose. It is asked once the fleet has closed. */
  rollback?(): Rollback | undefined;
  stop(): Promise<void>;
}

/** The server runs the commands. The first connections are then reset, and the last are left silent. */
export async function dropReplies(relay: Awaited<ReturnType<typeof startRelay>>, random: Random): Promise<void> {
  for (const resets of [true, true, true, false]) {
    await sleep(400 + random() * 200);
    relay.dropReplies = true;
    await sleep(50 + random() * 100);
    relay.dropReplies = false;
    if (resets) relay.cut();
  }
  await sleep(500);
}
