import { startPostgres } from '../test/support/postgres.ts';
import { play } from './play.ts';
import type { StageRecord } from './record.ts';
import { STAGES } from './stages.ts';
import { seeded } from './workload.ts';

export type StageName = keyof typeof STAGES;

/** Runs one stage on servers of its own. The seed picks the calls and the faults' lengths, but not the scheduling. */
export async function runStage(name: StageName, seed: number): Promise<StageRecord> {
  const postgres = await startPostgres();
  try {
    const stage = await STAGES[name](seeded(seed), postgres);
    return await play(stage, postgres.url, seed).finally(stage.stop);
  } finally {
    await postgres.stop();
  }
}
