import type { Hold } from '../engine/hold.ts';
import type { OpenResponse } from '../http/message.ts';
import type { Caller } from '../policy/caller.ts';
import type { McpCall } from './request.ts';
import { memberAt } from './rpc.ts';

/**
 * Frees the slots of calls that are cancelled by notification. A server with sessions never answers such a call, and
 * the official clients leave its response open, so nothing else would.
 */
export class Cancellations {
  readonly #open = new Map<string, Hold>();

  /** Takes each admitted request of a session. */
  note({ messages }: McpCall, session: string, caller: Caller, hold: Hold | undefined, response: OpenResponse): void {
    const { tenant, user, agent } = caller;
    const keyOf = (id: unknown): string => JSON.stringify([tenant, user, agent, session, id]);
    for (const { method, params } of messages) {
      if (method === 'notifications/cancelled') void this.#open.get(keyOf(memberAt(params, 'requestId')))?.freeSlots();
    }
    // The rest of a batch may still be running.
    if (hold === undefined || messages.length > 1) return;
    const key = keyOf(messages[0]?.id);
    this.#open.set(key, hold);
    response.onOver(() => {
      if (this.#open.get(key) === hold) this.#open.delete(key);
    });
  }
}
