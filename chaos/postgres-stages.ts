// Stages with the counters in PostgreSQL.

import { execFile } from 'node:child_process';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { type PostgresServer, queryPostgres, startPgBouncer, startPostgres } from '../test/support/postgres.ts';
import { startRelay } from '../test/support/relay.ts';
import { PATIENT } from './counters.ts';
import { eventually } from './fleet.ts';
import { postgresLogs } from './logs.ts';
import type { FaultKind } from './record.ts';
import { dropReplies, type Stage } from './stage.ts';
import type { Random } from './workload.ts';

/** The counters have a server of their own, so that a freeze times them alone. */
export async function direct(random: Random): Promise<Stage> {
  const postgres = await startPostgres();
  const stage = await withFaults(random, postgres, portOf(postgres), 'freeze');
  return { ...stage, stop: () => stage.stop().then(postgres.stop) };
}

export async function pooled(random: Random): Promise<Stage> {
  const postgres = await startPostgres();
  const pooler = await startPgBouncer(postgres.url);
  const stage = await withFaults(random, postgres, pooler.port, 'freeze');
  return { ...stage, stop: () => stage.stop().then(pooler.stop).then(postgres.stop) };
}

/**
 * The counters share the settings' server. Its freeze is not timed, since an agent's call waits up to two seconds for
 * settings that are out of date (see src/users/poller.ts).
 */
export function oneDatabase(random: Random, postgres: PostgresServer): Promise<Stage> {
  return withFaults(random, postgres, portOf(postgres), 'silence');
}

/** With the settings on the same server, eight processes' pools could need more than its 100 connections. */
export async function crowded(): Promise<Stage> {
  const postgres = await startPostgres();
  await detectDeadlocksEarly(postgres);
  return {
    counters: { postgres: { url: postgres.url, ...PATIENT } },
    workload: 'crowd',
    faults: [],
    openLogs: () => postgresLogs(postgres.url),
    deadlocks: () => finalDeadlocks(postgres),
    stop: postgres.stop,
  };
}

function portOf({ url }: PostgresServer): number {
  return Number(new URL(url).port);
}

/** The counters reach `port` through a relay. */
async function withFaults(
  random: Random,
  postgres: PostgresServer,
  port: number,
  freezeKind: FaultKind,
): Promise<Stage> {
  await detectDeadlocksEarly(postgres);
  const relay = await startRelay(port);
  let deadlocksBeforeCrash = 0;

  async function crash(): Promise<void> {
    // A crash resets the server's statistics.
    deadlocksBeforeCrash = await deadlocksSoFar(postgres);
    await postgres.crash();
    await sleep(500 + random() * 500);
    await postgres.restart();
  }

  /** A process has a pool of connections, and a short loss silences only some. So a long loss follows. */
  async function loseReplies(): Promise<void> {
    await dropReplies(relay, random);
    relay.dropReplies = true;
    await sleep(1500);
    relay.dropReplies = false;
  }

  async function killConnections(): Promise<void> {
    for (let round = 0; round < 5; round++) {
      if (!(await eventually(async () => (await endConnections(postgres)) > 0))) throw new Error('nobody is connected');
      await sleep(150 + random() * 150);
    }
  }

  return {
    // The default timeout is a second, and a decision during a freeze may take only 300 ms.
    counters: { postgres: { url: `postgres://postgres@127.0.0.1:${relay.port}/postgres`, timeoutMs: 200 } },
    faults: [
      ['crashed PostgreSQL', 'silence', crash],
      ['frozen PostgreSQL', freezeKind, () => freeze(postgres, 2000 + random() * 1000)],
      ['dropped replies', 'silence', loseReplies],
      ['killed connections', 'reset', killConnections],
    ],
    openLogs: () => postgresLogs(postgres.url),
    deadlocks: async () => deadlocksBeforeCrash + (await finalDeadlocks(postgres)),
    stop: async () => relay.stop(),
  };
}

/** PostgreSQL has a process for each connection, all children of `pid`. */
async function freeze({ pid, url }: PostgresServer, ms: number): Promise<void> {
  // The first list comes by SQL, since starting `pgrep` would stall this process's relay before the freeze has begun.
  // The second list has any process that started meanwhile.
  const backends = await queryPostgres(url, 'select pid from pg_stat_activity where pid <> pg_backend_pid()');
  let pids = [pid, ...backends.map((row) => Number(row.pid))];
  try {
    signal(pids, 'SIGSTOP');
    pids = [pid, ...(await childrenOf(pid))];
    signal(pids, 'SIGSTOP');
    await sleep(ms);
  } finally {
    signal(pids, 'SIGCONT');
  }
}

async function childrenOf(pid: number): Promise<number[]> {
  const { stdout } = await promisify(execFile)('pgrep', ['-P', String(pid)]);
  return stdout.trim().split('\n').map(Number);
}

function signal(pids: readonly number[], name: 'SIGSTOP' | 'SIGCONT'): void {
  for (const pid of pids) {
    try {
      process.kill(pid, name);
    } catch (error) {
      // A connection may have ended since it was listed.
      if ((error as NodeJS.ErrnoException).code !== 'ESRCH') throw error;
    }
  }
}

/** Has the server close every other connection, and gives how many there were. It waits `waitMs` for each to go. */
async function endConnections({ url }: PostgresServer, waitMs = 0): Promise<number> {
  const others = `pg_stat_activity where backend_type = 'client backend' and pid <> pg_backend_pid()`;
  return (await queryPostgres(url, `select pg_terminate_backend(pid, ${waitMs}) from ${others}`)).length;
}

/** By default the server looks for a deadlock after a second. By then a fault could have ended it unnoticed. */
async function detectDeadlocksEarly({ url }: PostgresServer): Promise<void> {
  await queryPostgres(url, `alter system set deadlock_timeout = '20ms'`);
  await queryPostgres(url, 'select pg_reload_conf()');
}

/** A busy connection reports its figures once a second, so the last second may be missing. */
async function deadlocksSoFar({ url }: PostgresServer): Promise<number> {
  const [{ count }] = await queryPostgres(url, 'select sum(deadlocks) as count from pg_stat_database');
  return Number(count);
}

/** A connection that ends reports all its figures. */
async function finalDeadlocks(postgres: PostgresServer): Promise<number> {
  await endConnections(postgres, 10_000);
  return deadlocksSoFar(postgres);
}
