import { randomBytes } from 'node:crypto';
import { Transform, type TransformCallback } from 'node:stream';

/** What the header of a WebSocket frame says (RFC 6455, 5.2). */
export interface Frame {
  readonly isFinal: boolean;
  readonly opcode: number;
  readonly headerBytes: number;
  readonly payloadBytes: number;
}

export const CONTINUATION = 0;
/** This opcode and those above it are control frames. */
export const CLOSE = 8;

/**
 * Copies one direction of a WebSocket, and asks `admit` about each frame before any of it goes on. It stops at the
 * first frame that is refused. Payloads are never looked at or kept, so they may be masked, compressed and of any size.
 */
export class FrameGate extends Transform {
  /** Goes out before the end, unless another frame has only partly gone on. */
  lastFrame: Buffer | undefined;
  readonly #admit: (frame: Frame) => boolean | Promise<boolean>;
  /** The start of a header, if the last chunk ended within one. */
  #partial = Buffer.alloc(0);
  /** How much of an admitted frame is still to come. */
  #bytesLeft = 0;
  #hasStopped = false;

  constructor(admit: (frame: Frame) => boolean | Promise<boolean>) {
    super();
    this.#admit = admit;
  }

  /** Ends the output, and drops all further input. */
  stop(): void {
    if (this.#hasStopped) return;
    this.#hasStopped = true;
    if (this.lastFrame && this.#bytesLeft === 0) this.push(this.lastFrame);
    this.push(null);
  }

  override _flush(done: TransformCallback): void {
    this.stop();
    done();
  }

  override _transform(chunk: Buffer, _encoding: BufferEncoding, done: TransformCallback): void {
    if (this.#hasStopped) done();
    else this.#copy(chunk).then(() => done(), done);
  }

  async #copy(chunk: Buffer): Promise<void> {
    const bytes = this.#partial.length > 0 ? Buffer.concat([this.#partial, chunk]) : chunk;
    let sent = 0;
    let at = 0;
    const flush = (): void => {
      if (at > sent) this.push(bytes.subarray(sent, at));
      sent = at;
    };
    for (;;) {
      const skipped = Math.min(this.#bytesLeft, bytes.length - at);
      this.#bytesLeft -= skipped;
      at += skipped;
      const frame = frameAt(bytes, at);
      if (frame === undefined) break;
      const admitted = this.#admit(frame);
      if (admitted !== true) {
        flush();
        if (!(await admitted)) this.stop();
        if (this.#hasStopped) return;
      }
      this.#bytesLeft = frame.headerBytes + frame.payloadBytes;
    }
    flush();
    this.#partial = Buffer.from(bytes.subarray(at));
  }
}

/** Nothing if the header is not whole yet. */
function frameAt(bytes: Buffer, at: number): Frame | undefined {
  if (bytes.length < at + 2) return undefined;
  const first = bytes.readUInt8(at);
  const second = bytes.readUInt8(at + 1);
  const shortLength = second & 0x7f;
  const lengthBytes = shortLength === 127 ? 8 : shortLength === 126 ? 2 : 0;
  const headerBytes = 2 + lengthBytes + (second & 0x80 ? 4 : 0);
  if (bytes.length < at + headerBytes) return undefined;
  let payloadBytes = shortLength;
  if (lengthBytes === 2) payloadBytes = bytes.readUInt16BE(at + 2);
  else if (lengthBytes === 8) {
    // A server that overlooks the upper half would find further messages inside such a frame.
    if (bytes.readUInt32BE(at + 2) !== 0) throw new RangeError('a WebSocket frame has 4 GiB or more');
    payloadBytes = bytes.readUInt32BE(at + 6);
  }
  return { isFinal: (first & 0x80) !== 0, opcode: first & 0x0f, headerBytes, payloadBytes };
}

/** `reason` must be at most 123 bytes. A frame for the server is masked, as its client's would be. */
export function closeFrame(code: number, reason: string, to: 'client' | 'server'): Buffer {
  const payload = Buffer.from(`..${reason}`);
  payload.writeUInt16BE(code);
  if (to === 'client') return Buffer.from([0x80 | CLOSE, payload.length, ...payload]);
  const mask = randomBytes(4);
  const masked = payload.map((byte, index) => byte ^ mask.readUInt8(index % 4));
  return Buffer.from([0x80 | CLOSE, 0x80 | payload.length, ...mask, ...masked]);
}
