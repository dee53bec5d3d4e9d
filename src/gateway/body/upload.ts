import type { ServerResponse } from 'node:http';
import type { Hold } from '../../engine/hold.ts';
import type { RequestHeaders } from '../../engine/observers.ts';
import { BadBody, type Body, SMALL_BODY_BYTES } from '../../http/body.ts';
import type { OpenResponse } from '../../http/message.ts';
import type { NodeRequest } from '../../http/node.ts';
import { groupKey } from '../../http/open-requests.ts';
import type { Refused } from '../../model/decision.ts';
import { OVERHEAD_UNIT } from '../../model/limit.ts';
import type { Caller } from '../../policy/caller.ts';
import { amountsOf, type Cost } from '../../policy/cost.ts';
import { internalsOf } from '../../quotas/internals.ts';
import type { Quotas } from '../../quotas/quotas.ts';
import type { GatewayRequest } from '../server/listen.ts';
import type { Buffered, UploadCapacity } from './capacity.ts';

/** How long a client may send nothing in the middle of a body. */
const STALL_MS = 10_000;

/** How long a large body may wait behind its caller's others. */
const QUEUE_MS = 30_000;

/**
 * Parsing blocks every other request, so a permit is kept for this many times as long as its body took to parse. With
 * four permits, one caller's bodies then take a quarter of the gateway's time at most, however large its quota.
 */
const COOLDOWN_FACTOR = 15;
const MAX_COOLDOWN_MS = 10_000;

/** A large body that does not become a paid call counts once against `overhead` for every 64 KiB. */
const BYTES_PER_MESSAGE = 64 * 1024;

/** A chunk takes about this much memory beside its bytes, which matters if a client sends them one by one. */
const CHUNK_OVERHEAD_BYTES = 256;

const ENDED = new BadBody(400, 'The connection closed before the body had been read.');

export interface UploadOptions {
  readonly quotas: Quotas;
  readonly uploadCapacity: UploadCapacity;
  readonly maxBody: number;
  /** No wait is longer than this. */
  readonly uploadMs: number;
  /** How long a large body may wait for quota that running calls have reserved. */
  readonly waitMs: number;
  /** What a caller must be able to pay before a large body is read. */
  readonly leastCost: Cost;
  /** The units that every paid call is subject to. */
  leastReports(): readonly string[];
}

/** Thrown in place of reading a large body, whose caller could not pay for any call. */
export class RefusedUnread extends Error {
  readonly refused: Refused;

  constructor(refused: Refused) {
    super('the caller was refused before its body was read');
    this.refused = refused;
  }
}

/**
 * One request's body, which the gateway reads in order to price it. A body over `SMALL_BODY_BYTES`, before or after
 * decompression, is large: it first waits for one of its caller's permits, and is read only if the caller could pay for
 * a call. Reading throws `RefusedUnread` if not, and `BadBody` if the client stalls, no permit comes free, or the
 * body's memory is needed.
 */
export class Upload implements Body, Buffered {
  readonly group: string;
  /** The chunks that have been read. */
  readonly #taken: Buffer[] = [];
  readonly #raw: GatewayRequest;
  readonly #response: ServerResponse;
  readonly #client: OpenResponse;
  readonly #request: RequestHeaders;
  readonly #caller: Caller;
  readonly #options: UploadOptions;
  /** How much has been read or decompressed. */
  #bytes = 0;
  #leaveQueue: (() => void) | undefined;
  #cooldownMs = 0;
  /** Counts the work of reading a large body against the policy's `overhead`. */
  #hold: Hold | undefined;
  /** Why reading cannot go on. */
  #failure: Error | undefined;
  #wake: (() => void) | undefined;

  constructor(request: NodeRequest<GatewayRequest>, caller: Caller, options: UploadOptions) {
    const { raw, rawResponse, response } = request;
    this.#request = request;
    this.group = groupKey(caller);
    this.#raw = raw;
    this.#response = rawResponse;
    this.#caller = caller;
    this.#options = options;
    this.#client = response as OpenResponse;
    this.#client.onOver(() => this.end(false));
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Buffer, void> {
    const raw = this.#raw;
    if (!raw.hasBody) return;
    if (Number(raw.headers['content-length']) > SMALL_BODY_BYTES) await this.#admitLarge();
    // A client that holds its body back is told to send it only once it is wanted.
    if (raw.awaitsContinue) this.#response.writeContinue();
    raw.awaitsContinue = false;
    for (let chunk = await this.#read(); chunk !== null; chunk = await this.#read()) {
      this.#taken.push(chunk);
      this.#bytes += chunk.length;
      this.#options.uploadCapacity.grow(this, chunk.length + CHUNK_OVERHEAD_BYTES, this.#options.maxBody);
      if (this.#bytes > SMALL_BODY_BYTES) await this.#admitLarge();
      yield chunk;
    }
  }

  /** These bytes are in memory already and wait for no more, so they are not counted against the `uploadCapacity`. */
  readAtOnce(): Buffer | undefined {
    const raw = this.#raw;
    if (this.#failure || !raw.complete || raw.awaitsContinue || raw.readableLength > SMALL_BODY_BYTES) return undefined;
    const bytes = raw.read() as Buffer | null;
    if (bytes === null) return undefined;
    this.#taken.push(bytes);
    this.#bytes = bytes.length;
    return bytes;
  }

  async unpackLarge(unpack: () => Promise<Buffer>): Promise<Buffer> {
    await this.#admitLarge();
    return this.#options.uploadCapacity.unpacking.run(async () => {
      if (this.#failure) throw this.#failure;
      // If it fails, it may have come this far.
      this.#bytes = this.#options.maxBody;
      const unpacked = await unpack();
      this.#bytes = unpacked.length;
      return unpacked;
    });
  }

  parse<Parsed>(parse: () => Parsed): Parsed {
    const startMs = performance.now();
    try {
      return parse();
    } finally {
      this.#cooldownMs = Math.min(COOLDOWN_FACTOR * (performance.now() - startMs), MAX_COOLDOWN_MS);
    }
  }

  /** Undoes the reading. A stream that has ended takes nothing back, so then the bytes go on in its place. */
  putBack(): { taken?: Buffer } {
    const taken = Buffer.concat(this.#taken);
    if (this.#raw.readableEnded) return { taken };
    this.#raw.unshift(taken);
    return {};
  }

  evict(): void {
    this.#failure ??= new BadBody(503, 'The gateway has no room for this body at the moment. Retry in 1 second.');
    this.#wake?.();
  }

  /** Frees its memory and its permit. Unless the body was a paid call that passed, reading it counts as overhead. */
  end(isPaid: boolean): void {
    this.#failure ??= this.#raw.errored ?? ENDED;
    this.#wake?.();
    this.#taken.length = 0;
    this.#options.uploadCapacity.delete(this);
    // Before the next upload gets the permit, so that it finds this one counted.
    this.#hold?.report({ [OVERHEAD_UNIT]: isPaid ? 0 : Math.ceil(this.#bytes / BYTES_PER_MESSAGE) });
    void this.#hold?.finish();
    this.#hold = undefined;
    if (this.#leaveQueue && this.#cooldownMs > 0) setTimeout(this.#leaveQueue, this.#cooldownMs).unref();
    else this.#leaveQueue?.();
    this.#leaveQueue = undefined;
  }

  /** Does nothing the second time. */
  async #admitLarge(): Promise<void> {
    if (this.#failure) throw this.#failure;
    if (this.#leaveQueue) return;
    const { quotas, uploadCapacity, leastCost } = this.#options;
    const caller = this.#caller;
    let hasPermit = false;
    const agent = caller.agent === undefined || internalsOf(quotas).isSurplus(caller) ? null : caller.agent;
    this.#leaveQueue = uploadCapacity.queue(JSON.stringify([this.group, agent]), () => {
      hasPermit = true;
      this.#wake?.();
    });
    if (!hasPermit && !(await this.#sleep(QUEUE_MS))) {
      throw new BadBody(429, 'Too many large bodies from this caller are on their way at once. Retry in 1 second.');
    }
    if (this.#failure) throw this.#failure;

    const decision = await internalsOf(quotas).preflight(
      caller,
      {
        cost: leastCost,
        reports: this.#options.leastReports(),
        overhead: 1,
        waitMs: this.#options.waitMs,
      },
      { client: this.#client, request: this.#request },
    );
    if (!decision.allowed) throw new RefusedUnread(decision);
    void decision.freeSlots();
    // The call is charged once its price is known, so the quota goes back at once.
    await decision.revise(Object.fromEntries(Object.keys(amountsOf(leastCost)).map((unit) => [unit, 0])));
    this.#hold = decision;
    if (this.#failure) throw this.#failure;
  }

  /** Null at the end. Unlike the stream's own iterator, this can give up and leave the stream fit to be read on. */
  async #read(): Promise<Buffer | null> {
    const raw = this.#raw;
    const wake = (): void => this.#wake?.();
    for (;;) {
      if (this.#failure) throw this.#failure;
      const chunk = raw.read() as Buffer | null;
      if (chunk !== null || raw.complete) return chunk;
      raw.on('readable', wake);
      const isAwake = await this.#sleep(STALL_MS);
      raw.off('readable', wake);
      if (!isAwake) throw new BadBody(408, 'The client stopped sending its body.');
    }
  }

  /** Resolves to true at `#wake`, or to false after `ms`. */
  #sleep(ms: number): Promise<boolean> {
    return new Promise((resolve) => {
      const timer = setTimeout(resolve, Math.min(ms, this.#options.uploadMs), false);
      this.#wake = () => {
        clearTimeout(timer);
        resolve(true);
      };
    });
  }
}
