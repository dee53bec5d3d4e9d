import { isIPv6 } from 'node:net';
import { OPERATIONS, type OperationName, type ReplyOf } from '../../admin/operations.ts';
import { problemReply } from '../../admin/replies/index.ts';
import { type AdminBackend, SupportError } from './admin-backend.ts';

/** Time for a large report, and longer than the 10 seconds that the gateway waits for a write to its settings. */
const TIMEOUT_MS = 120_000;
const LOOPBACKS: Record<string, string> = { '0.0.0.0': '127.0.0.1', '::': '::1' };

/** Nothing listens at the admin address, so nothing was asked or changed. */
export class NoGateway extends SupportError {}

/** A backend that calls the decision API of the gateway whose admin address is `listen`. */
export function gatewayBackend(secret: string, listen: { readonly host: string; readonly port: number }): AdminBackend {
  const host = LOOPBACKS[listen.host] ?? listen.host;
  const origin = `http://${isIPv6(host) ? `[${host}]` : host}:${listen.port}`;

  let answered = false;

  function noAnswer(error: Error): never {
    const { code, message } = (error.cause ?? error) as NodeJS.ErrnoException;
    if (code === 'ECONNREFUSED' && !answered) throw new NoGateway(`no gateway listens at ${origin}`);
    throw new SupportError(`the gateway at ${origin} did not answer, so the outcome is unknown: ${message}`);
  }

  return async <Name extends OperationName>(name: Name, body: unknown) => {
    const response = await fetch(`${origin}/v1/${name}`, {
      method: 'POST',
      headers: { authorization: `Bearer ${secret}`, 'content-type': 'application/json' },
      body: JSON.stringify(body),
      redirect: 'manual',
      signal: AbortSignal.timeout(TIMEOUT_MS),
    }).catch(noAnswer);
    answered = true;
    const answer: unknown = await response
      .json()
      .catch((error) => (error instanceof SyntaxError ? undefined : noAnswer(error)));
    const reply = OPERATIONS[name].reply.safeParse(answer);
    if (response.ok && reply.success) return reply.data as ReplyOf<Name>;
    if (response.status === 401)
      throw new SupportError(`the gateway at ${origin} has another admin.secret; check admin.listen too`);
    const unknown = `${origin} has no decision API (status ${response.status}); restart the gateway with this config`;
    throw new SupportError(problemReply.safeParse(answer).data?.detail ?? unknown);
  };
}
