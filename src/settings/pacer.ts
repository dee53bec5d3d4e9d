import { setTimeout as sleep } from 'node:timers/promises';

/** In a fully busy process, a write that took 2 ms is followed by a rest of 30 times that, 60 ms. */
const REST_FACTOR = 30;
/**
 * Up to this event-loop utilization a process is not busy, and from twice this it is fully busy. Half is enough, since
 * a process that waits for Redis can be at its limit there.
 */
const QUIET_UTILIZATION = 0.25;
const MAX_REST_MS = 1000;

/** How many writers in this process are being paced. They share one processor, so each rests that much longer. */
let pacedWriters = 0;

/** Spaces out writes that can wait, so that they take little from calls. */
export class Pacer {
  readonly #countCalls: () => number;
  /** A moving average of the event loop's utilization between writes, from 0 to 1. */
  #utilization = 0;
  #calls = 0;

  /** `countCalls` gives a number that stands still while nobody is calling. */
  constructor(countCalls: () => number) {
    this.#countCalls = countCalls;
  }

  /** Writes, and then rests. */
  async run(write: () => Promise<void>): Promise<void> {
    pacedWriters++;
    try {
      const start = performance.now();
      await write();
      const tookMs = performance.now() - start;
      const restMs = Math.min(MAX_REST_MS, REST_FACTOR * tookMs * (await this.#busyness()));
      await sleep(pacedWriters * restMs, undefined, { ref: false });
    } finally {
      pacedWriters--;
    }
  }

  /**
   * From 0 (quiet) to 1 (fully busy). With nobody calling the result is 0 whatever the utilization, since timers that
   * a write has delayed look like load.
   */
  async #busyness(): Promise<number> {
    const before = performance.eventLoopUtilization();
    await sleep(3, undefined, { ref: false });
    this.#utilization += (performance.eventLoopUtilization(before).utilization - this.#utilization) / 4;
    const seen = this.#calls;
    this.#calls = this.#countCalls();
    return seen === this.#calls ? 0 : Math.min(1, Math.max(0, this.#utilization / QUIET_UTILIZATION - 1));
  }
}
