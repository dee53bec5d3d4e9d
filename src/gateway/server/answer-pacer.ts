import type { ServerResponse } from 'node:http';
import { LRUCache } from 'lru-cache';
import { SMALL_BODY_BYTES } from '../../http/body.ts';
import { discardBody } from '../../http/discard.ts';
import type { CallerAnswer } from '../../http/message.ts';
import { sendAnswer } from '../../http/node.ts';
import { groupKey } from '../../http/open-requests.ts';
import type { GatewayRequest } from './listen.ts';

/** The least time between a caller's answers: 500 a second. */
const STEP_MS = 2;
/**
 * The least time between the chunks of dropped request bodies: up to 8 MB a second. Each 64 MB or so costs a full
 * garbage collection.
 */
const CHUNK_STEP_MS = 8;
/** A caller may be this far ahead of that pace, so an honest burst is not delayed. */
const BURST_MS = 1000;
/** The delay grows to this. Up to as much again is then added at random, to spread the connections' retries. */
const FULL_DELAY_MS = 1000;
const MAX_CALLERS = 10_000;

/**
 * Sends the gateway's own answers, such as refusals, and slows down a caller that keeps getting them. An answer is
 * cheap, but a loop that retries at once would still take all of the gateway's time. A user's agents are paced
 * together.
 */
export class AnswerPacer {
  /** For each caller, the time up to which its pace is used up. */
  readonly #busyUntil = new LRUCache<string, number>({ max: MAX_CALLERS });
  readonly #now: () => number;
  readonly #random: () => number;

  constructor(now: () => number = () => performance.now(), random: () => number = Math.random) {
    this.#random = random;
    this.#now = now;
  }

  /** Requests with no known caller are answered at once, and share one pace for what is left of their bodies. */
  send(request: GatewayRequest, response: ServerResponse, answer: CallerAnswer): void {
    const { caller } = answer;
    const key = caller ? groupKey(caller) : '';
    const send = (): void => {
      if (request.socket.destroyed) return;
      discardBody(request, () => this.delayMs(`body ${key}`, CHUNK_STEP_MS));
      sendAnswer(response, answer);
    };
    const delayMs = caller ? this.delayMs(key, STEP_MS + parsedKiB(request)) : 0;
    if (delayMs > 0) setTimeout(send, delayMs);
    else send();
  }

  /** Uses up `stepMs` of a caller's pace, and gives how long it must wait for that. */
  delayMs(key: string, stepMs: number): number {
    const now = this.#now();
    const aheadMs = Math.max(0, (this.#busyUntil.get(key) ?? 0) - now) + stepMs;
    if (aheadMs > BURST_MS + FULL_DELAY_MS) return FULL_DELAY_MS * (1 + this.#random());
    this.#busyUntil.set(key, now + aheadMs);
    return Math.max(0, aheadMs - BURST_MS);
  }
}

/** How much of a body may have been parsed before it was refused. Each KiB takes another millisecond of the pace. */
function parsedKiB({ headers, hasBody }: GatewayRequest): number {
  if (!hasBody) return 0;
  const bytes = headers['content-encoding'] ? Infinity : Number(headers['content-length'] ?? Infinity);
  return Math.min(bytes, SMALL_BODY_BYTES) / 1024;
}
