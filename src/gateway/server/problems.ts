import { type ServerResponse, STATUS_CODES } from 'node:http';
import type { Duplex } from 'node:stream';
import { type Answer, MAX_HEADER_BYTES, problem } from '../../http/message.ts';

export const NOT_A_PATH = problem(400, 'The request target must be a path, such as /items.');
export const INTERNAL_ERROR = problem(500, 'The gateway failed to handle this request.');
const MALFORMED = problem(400, 'The request is not valid HTTP/1.1.');

const ANSWERS: Record<string, Answer> = {
  HPE_HEADER_OVERFLOW: problem(
    431,
    `The request's target and headers are larger than ${MAX_HEADER_BYTES / 1024} KiB. Send a smaller token, or fewer cookies.`,
  ),
  HPE_CHUNK_EXTENSIONS_OVERFLOW: problem(413, "The chunk extensions in the request's body are too large."),
  ERR_HTTP_REQUEST_TIMEOUT: problem(408, 'The request did not arrive in time.'),
};

/** To close on a client that is still sending resets its connection, which could lose the answer. */
const CLOSING_MS = 1000;

/**
 * Answers a request that Node could not read, and closes its connection. Node's own answers have no body to say why.
 * `latest` is the connection's last response, if it has had one.
 */
export function answerClientError(error: NodeJS.ErrnoException, socket: Duplex, latest?: ServerResponse): void {
  // Node reports the error again for each further chunk.
  if (socket.writableEnded && error.code === 'HPE_HEADER_OVERFLOW') return;
  const isUnderWay = latest !== undefined && !latest.writableFinished;
  if (!socket.writable || (isUnderWay && latest.headersSent)) return void socket.destroy(error);
  const answer = ANSWERS[error.code ?? ''] ?? MALFORMED;
  socket.end(serialize(answer));
  if (answer.status === 431 && !isUnderWay) setTimeout(() => socket.destroy(), CLOSING_MS).unref();
  else socket.destroy(error);
}

function serialize({ status, headers, body }: Answer): string {
  const fields = Object.entries({ ...headers, 'content-length': Buffer.byteLength(body), connection: 'close' });
  const lines = fields.map(([name, value]) => `${name}: ${value}\r\n`).join('');
  return `HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\n${lines}\r\n${body}`;
}
