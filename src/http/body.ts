import { promisify } from 'node:util';
import { brotliDecompress, gunzip, inflate } from 'node:zlib';
import type { Fields } from './message.ts';

/** Takes a lower-case name. */
export type HeaderOf = (name: string) => string | undefined;

/** A handshake or a listing fits in this. Reading and parsing this much is cheap, so any caller may send it. */
export const SMALL_BODY_BYTES = 16 * 1024;

export interface Body extends AsyncIterable<Uint8Array> {
  /** The whole body, if it is small and has all arrived. That saves the promises of iterating over it. */
  readAtOnce?(): Buffer | undefined;
  /** Asked to run `unpack` when the body decompresses to more than `SMALL_BODY_BYTES`. It may throw instead. */
  unpackLarge?(unpack: () => Promise<Buffer>): Promise<Buffer>;
  /** Asked to run the parser, so that it can tell how long that takes. */
  parse?<Parsed>(parse: () => Parsed): Parsed;
}

const FIELDS_BY_STATUS: Record<number, Fields> = {
  408: { connection: 'close' },
  429: { 'retry-after': '1' },
  503: { 'retry-after': '1' },
};

/** Why a body cannot be read, with the status and headers of the answer to its request. */
export class BadBody extends Error {
  readonly status: number;
  readonly headers: Fields;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
    this.headers = FIELDS_BY_STATUS[status] ?? {};
  }
}

type Decompress = (bytes: Buffer, options: { maxOutputLength: number }) => Promise<Buffer>;

const DECOMPRESSORS = new Map<string, Decompress>([
  ['gzip', promisify(gunzip)],
  ['deflate', promisify(inflate)],
  ['br', promisify(brotliDecompress)],
]);

/** Under any other type or charset, a server might read the same bytes as another message. */
const JSON_TYPE = /^application\/json\s*(;\s*(charset=("?)utf-?8\3\s*)?)?$/i;

/** A JSON body's bytes, decompressed. Throws `BadBody` once they exceed `maxBytes`, before or after decompression. */
export async function readJsonBytes(body: Body, header: HeaderOf, maxBytes: number): Promise<Buffer> {
  const tooLarge = (when = ''): BadBody =>
    new BadBody(413, `The body is larger than the limit of ${formatBytes(maxBytes)}${when}.`);
  if (!JSON_TYPE.test(header('content-type') ?? ''))
    throw new BadBody(415, 'Content-Type must be application/json, in UTF-8.');
  const encoding = header('content-encoding')?.toLowerCase() || 'identity';
  const decompress = DECOMPRESSORS.get(encoding);
  if (!decompress && encoding !== 'identity')
    throw new BadBody(415, 'Content-Encoding must be gzip, deflate, br or absent.');

  const bytes =
    Number(header('content-length')) > maxBytes ? undefined : (body.readAtOnce?.() ?? (await readUpTo(body, maxBytes)));
  if (!bytes || bytes.length > maxBytes) throw tooLarge();
  if (!decompress) return bytes;

  /** Gives undefined if the output would be longer. */
  const unpackUpTo = (maxOutputLength: number): Promise<Buffer | undefined> =>
    decompress(bytes, { maxOutputLength }).catch((error: NodeJS.ErrnoException) => {
      if (error.code === 'ERR_BUFFER_TOO_LARGE') return undefined;
      throw new BadBody(400, `The body is not valid ${encoding}, as its Content-Encoding says.`);
    });
  const unpack = async (): Promise<Buffer> =>
    (await unpackUpTo(maxBytes)) ?? Promise.reject(tooLarge(' once it is decompressed'));
  if (!body.unpackLarge || maxBytes <= SMALL_BODY_BYTES) return unpack();
  return (await unpackUpTo(SMALL_BODY_BYTES)) ?? body.unpackLarge(unpack);
}

/**
 * The whole body, or undefined if it exceeds `maxBytes`. The stream is then left open, since to end it would also end
 * the connection unanswered.
 */
export async function readUpTo(body: AsyncIterable<Uint8Array>, maxBytes: number): Promise<Buffer | undefined> {
  const reader = body[Symbol.asyncIterator]();
  const chunks: Uint8Array[] = [];
  let size = 0;
  for (let next = await reader.next(); !next.done; next = await reader.next()) {
    size += next.value.length;
    if (size > maxBytes) return undefined;
    chunks.push(next.value);
  }
  return Buffer.concat(chunks);
}

/** The exact size in the largest unit that divides it, such as `32 MiB`. */
function formatBytes(bytes: number): string {
  if (bytes % 2 ** 20 === 0) return `${bytes / 2 ** 20} MiB`;
  return bytes % 1024 === 0 ? `${bytes / 1024} KiB` : `${bytes} bytes`;
}
