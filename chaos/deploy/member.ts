import { type ChildProcess, fork } from 'node:child_process';
import { EventEmitter, once } from 'node:events';
import type { Commands, Job, Orders } from './worker.ts';

export type Version = 'old' | 'new';

const PATIENCE_MS = 60_000;

/** A worker, as its parent sees it. If the process fails or stops answering, so does what was asked of it. */
export class Member {
  readonly version: Version;
  readonly ready: Promise<unknown>;
  readonly #child: ChildProcess;
  /** Emits each reply under the number of its question. */
  readonly #replies = new EventEmitter().setMaxListeners(0);
  readonly #ended = new AbortController();
  #asked = 0;

  constructor(version: Version, orders: Orders, onJob: (job: Job) => void) {
    this.version = version;
    this.#child = fork(new URL('worker.ts', import.meta.url), [JSON.stringify(orders)], {
      execArgv: ['--import=tsx'],
      serialization: 'advanced',
    });
    this.#child.on('message', ({ job, number, result }: { job?: Job; number?: number; result?: unknown }) =>
      job ? onJob(job) : this.#replies.emit(String(number), result),
    );
    this.#child.on('error', (error) => this.#ended.abort(error));
    this.#child.on('exit', (code) =>
      this.#ended.abort(new Error(`a process of the ${version} code ended with ${code}`)),
    );
    this.ready = this.#reply(0);
  }

  ask<Name extends keyof Commands>(name: Name, ...args: Parameters<Commands[Name]>): ReturnType<Commands[Name]> {
    this.#child.send({ number: ++this.#asked, name, args });
    return this.#reply(this.#asked) as ReturnType<Commands[Name]>;
  }

  kill(): void {
    this.#child.kill('SIGKILL');
  }

  async #reply(number: number): Promise<unknown> {
    const timer = setTimeout(() => this.#ended.abort(new Error('a process stopped answering')), PATIENCE_MS);
    const reply = once(this.#replies, String(number), { signal: this.#ended.signal });
    return (await reply.finally(() => clearTimeout(timer)))[0];
  }
}
