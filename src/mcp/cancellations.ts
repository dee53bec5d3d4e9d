import type { OpenResponse } from '../http/message.ts';
import type { Payment } from '../http/payment.ts';
import type { McpCall } from './request.ts';
import { memberAt } from './rpc.ts';

/**
 * Frees the slots of calls that are cancelled by notification. A server with sessions never answers such a call, and
 * the official clients leave its response open, so nothing else would.
 */
export class Cancellations {
  readonly #open = new Map<string, Payment>();

  /** Takes each admitted request of a session. */
  note({ messages, price }: McpCall, session: string, payment: Payment, response: OpenResponse): void {
    const { tenant, user, agent } = payment.caller;
    const keyOf = (id: unknown): string => JSON.stringify([tenant, user, agent, session, id]);
    for (const { method, params } of messages) {
      if (method === 'notifications/cancelled') this.#open.get(keyOf(memberAt(params, 'requestId')))?.cancel();
    }
    // The rest of a batch may still be running.
    if (price.slots === 0 || messages.length > 1) return;
    const key = keyOf(messages[0]?.id);
    this.#open.set(key, payment);
    response.onOver(() => {
      if (this.#open.get(key) === payment) this.#open.delete(key);
    });
  }
}
