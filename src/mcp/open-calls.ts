import * as z from 'zod';
import { DAY_MS } from '../model/period.ts';
import { type Caller, callerKey } from '../policy/caller.ts';
import { section } from '../policy/faults.ts';
import { durationSchema, unitsSchema } from '../policy/values.ts';
import type { Quotas } from '../quotas/quotas.ts';
import type { RpcError } from './rpc.ts';
import type { TaskStatus } from './tasks.ts';

/** Whose a call is. A task's id means something only to one caller, in one session. */
export interface Origin {
  readonly caller: Caller;
  readonly session: string | undefined;
}

/** Free requests are counted apart and get more room, so that a caller with no room for work can follow its tasks. */
export type CallKind = 'work' | 'free';
const ROOM: Record<CallKind, number> = { work: 1, free: 2 };

/** All of a user's agents together get this many times one agent's room, so that made-up agent ids gain little. */
const AGENTS_TOGETHER = 4;

/** Nobody knows when a task will end, so this wait is a hint, like that for a slot. */
const RETRY_MS = 1000;

/** This process's MCP calls whose work outlives their response: how many each caller has, and which are tasks. */
export class OpenCalls {
  readonly quotas: Pick<Quotas, 'onPause' | 'policy'>;
  readonly #counts = new Map<string, number>();
  readonly #tasks = new Map<string, (isOver: boolean) => unknown>();

  constructor(quotas: Pick<Quotas, 'onPause' | 'policy'>) {
    this.quotas = quotas;
  }

  /** Why the caller may not have one more such call open, if it may not. */
  refusal(caller: Caller, kind: CallKind, { max }: TaskLimits): RpcError | undefined {
    if (this.quotas.policy.shadow) return undefined;
    const [own = 0, together = 0] = countKeys(caller, kind).map((key) => this.#counts.get(key));
    const room = max * ROOM[kind];
    if (own >= room) return tooMany('This client has', room, caller.agent === undefined ? 'user' : 'grant');
    const roomTogether = room * AGENTS_TOGETHER;
    return together >= roomTogether ? tooMany("The user's agents together have", roomTogether, 'agents') : undefined;
  }

  /** Counts a call as open, until the function that this returns is called. */
  count(caller: Caller, kind: CallKind): () => void {
    const keys = countKeys(caller, kind);
    const add = (change: number): void => {
      for (const key of keys) {
        const count = (this.#counts.get(key) ?? 0) + change;
        if (count > 0) this.#counts.set(key, count);
        else this.#counts.delete(key);
      }
    };
    add(1);
    return () => add(-1);
  }

  /** Passes each status of the task to `listener`, until the function that this returns is called. */
  onStatus(origin: Origin, taskId: string, listener: (isOver: boolean) => unknown): () => void {
    const key = taskKey(origin, taskId);
    this.#tasks.set(key, listener);
    return () => this.#tasks.get(key) === listener && this.#tasks.delete(key);
  }

  /** Takes what the server has told `origin` about tasks. Resolves once the slots of those that are over are free. */
  report(origin: Origin, statuses: readonly TaskStatus[]): Promise<unknown> {
    return Promise.all(statuses.map(({ taskId, isOver }) => this.#tasks.get(taskKey(origin, taskId))?.(isOver)));
  }
}

export function isSameCaller(one: Caller, other: Caller): boolean {
  return callerKey(one) === callerKey(other) && one.agent === other.agent;
}

/** The caller's own count and, for an agent, that of all its user's agents. */
function countKeys(caller: Caller, kind: CallKind): string[] {
  const user = callerKey(caller);
  const own = JSON.stringify([kind, user, caller.agent]);
  return caller.agent === undefined ? [own] : [own, JSON.stringify([kind, user])];
}

function taskKey({ caller, session }: Origin, taskId: string): string {
  return JSON.stringify([callerKey(caller), caller.agent, session, taskId]);
}

function tooMany(subject: string, limit: number, scope: string): RpcError {
  return {
    code: 429,
    message: `${subject} too many tasks and unanswered calls open: the limit is ${limit}. Let one finish or cancel it. Retry in 1 second.`,
    data: { reason: 'exhausted', scope, retryAfterMs: RETRY_MS },
  };
}

/** The bounds on tasks, and on other calls whose work outlives their response. */
export const taskLimitsSchema = section({
  max: unitsSchema(1).default(100),
  timeout: durationSchema.pipe(z.number().max(DAY_MS, 'must be at most a day')).prefault('1h'),
})
  .transform(({ max, timeout }) => ({ max, timeoutMs: timeout }))
  .prefault({});

export type TaskLimits = z.output<typeof taskLimitsSchema>;
