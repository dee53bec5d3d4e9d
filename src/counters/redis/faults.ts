import { once } from 'node:events';
import { type ConnectionOptions, connect } from 'node:tls';
import { QuotaError } from '../../common/errors.ts';

/** Rejects with the reason why TLS fails, which ioredis drops when it asks a Cluster or a sentinel for addresses. */
export async function checkTls(options: ConnectionOptions, signal: AbortSignal): Promise<void> {
  const socket = connect(options);
  // A server's verdict on the client's certificate comes only after the handshake, so any reply is awaited.
  socket.write('PING\r\n');
  await Promise.race([once(socket, 'data', { signal }), once(socket, 'close')]).finally(() => socket.destroy());
}

/** Errors that waiting will not cure. By way of Sentinel, only an error's message arrives, and not its code. */
const ADVICE: readonly (readonly [RegExp, string])[] = [
  [/^MOVED/, 'this is a Redis Cluster, so give its URLs as cluster'],
  [
    /cluster support disabled|ERR command is not allowed|unknown command .cluster/i,
    'this is not a Redis Cluster, so give its URL as url',
  ],
  [/^READONLY/, 'this is a read-only replica, so give the URL of its primary'],
  [/No such master/, 'check sentinel.name'],
  [/WRONGPASS|NOAUTH/, 'check the user name and password'],
  [/NOPERM|ERR (The user executing|ACL failure)/, 'give this user the ACL rules in docs/production/redis.md'],
  [/ERR (DB index|unknown command)/, 'check the URL'],
  [/alert (certificate|unknown ca|bad cert)/, 'give a client certificate that it trusts as tls.cert and tls.key'],
  [/certificate/, 'check the host name or tls.servername, and give the certificate authority as tls.ca'],
];

/** Its message never quotes credentials. */
export function misconfiguration({ message }: Error): QuotaError | undefined {
  const cause = message.replace(/^All sentinels .*? Last error: /, 'a sentinel: ').split(', with args')[0] as string;
  const advice = ADVICE.find(([pattern]) => pattern.test(cause))?.[1];
  return advice ? new QuotaError('store-misconfigured', `Redis cannot be used (${cause}); ${advice}`) : undefined;
}
