import { type ChildProcess, fork } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Diary, now, type View } from './record.ts';
import type { Command, Orders, Status } from './worker.ts';
import { WORKLOADS } from './workload.ts';

const PATIENCE_MS = 60_000;
/** What is loaded before tsx does not pass through its hooks, which halves the time that a process takes to start. */
const PRELOADS = ['grantquota', 'grantquota/redis', 'grantquota/sql', 'tsx'];

/** Whether the test came to pass in time. */
export async function eventually(passes: () => Promise<boolean>): Promise<boolean> {
  for (const deadline = now() + PATIENCE_MS; now() < deadline; await sleep(50)) if (await passes()) return true;
  return false;
}

/** The processes that make the calls. One that crashes, stops answering or does not end fails the run. */
export class Fleet {
  readonly #children: ChildProcess[];

  constructor(orders: Omit<Orders, 'worker'>) {
    this.#children = Array.from({ length: WORKLOADS[orders.workload].workers }, (_, worker) =>
      fork(new URL('worker.ts', import.meta.url), [JSON.stringify({ ...orders, worker })], {
        cwd: new URL('..', import.meta.url),
        execArgv: PRELOADS.map((name) => `--import=${name}`),
        serialization: 'advanced',
      }),
    );
  }

  async start(): Promise<void> {
    await Promise.all(this.#children.map((child) => next(child, 'message')));
    await this.#tell('start');
  }

  /** Waits until every process has refused the saver. On a busy machine that takes longer than a window. */
  async untilSaverRefused(): Promise<void> {
    await eventually(async () => (await this.#tell<Status>('status')).every(({ hasRefusedSaver }) => hasRefusedSaver));
  }

  /** Resolves with whether every process came to be on the store, and to store a setting later than `since`. */
  recovered(since: number): Promise<boolean> {
    return eventually(async () =>
      (await this.#tell<Status>('status')).every(({ inOutage, storedAt }) => !inOutage && storedAt > since),
    );
  }

  /** Ends the calls, and resolves with each process's view of the counters once the store has all their use. */
  async pause(): Promise<View[]> {
    await this.#tell('pause');
    let views: View[] = [];
    // A process in an outage answers without the store, so the views are taken again if there was one meanwhile.
    await eventually(async () => {
      const before = await this.#tell<Status>('status');
      // A read queues behind the process's own writes. So after one round, no process has anything left to write.
      await this.#tell('view');
      views = await this.#tell<View>('view');
      const after = await this.#tell<Status>('status');
      return before.every(({ inOutage, outages }, i) => !inOutage && outages === after[i]?.outages);
    });
    return views;
  }

  async close(): Promise<Diary> {
    await this.recovered(0);
    const ended = Promise.all(this.#children.map((child) => next(child, 'exit')));
    const [diaries] = await Promise.all([this.#tell<Diary>('close'), ended]);
    return {
      calls: diaries.flatMap(({ calls }) => calls).sort((a, b) => a.start - b.start),
      outages: diaries.flatMap(({ outages }) => outages),
      settings: diaries.flatMap(({ settings }) => settings),
    };
  }

  kill(): void {
    for (const child of this.#children) child.kill('SIGKILL');
  }

  #tell<Reply>(command: Command): Promise<Reply[]> {
    const replies = this.#children.map((child) => next(child, 'message') as Promise<Reply>);
    for (const child of this.#children) child.send(command);
    return Promise.all(replies);
  }
}

async function next(child: ChildProcess, event: 'message' | 'exit'): Promise<unknown> {
  const [value] = await once(child, event, { signal: AbortSignal.timeout(PATIENCE_MS) }).catch((cause) => {
    throw new Error(`no ${event} from process ${child.pid}, whose exit code is ${child.exitCode}`, { cause });
  });
  return value;
}
