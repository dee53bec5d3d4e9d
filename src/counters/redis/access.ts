import { once } from 'node:events';
import { type ConnectionOptions, connect } from 'node:tls';
import type { Cluster, Redis } from 'ioredis';
import { QuotaError } from '../../common/errors.ts';

/** Each command that the script or the client needs, with arguments that would do. `key` is a key under the prefix. */
const COMMANDS = [
  'EVALSHA sha 0',
  'INFO',
  'TIME',
  'DEL key',
  'PEXPIRE key 0',
  'HMGET key field',
  'HGETALL key',
  'HSET key field 0',
  'HDEL key field',
  'ZADD key 0 member',
  'ZCARD key',
  'ZREMRANGEBYSCORE key 0 0',
];

const CHECK = `
local missing = {}
for _, command in ipairs(ARGV) do
  local words = {}
  for word in string.gmatch(command, '%S+') do table.insert(words, word == 'key' and KEYS[1] or word) end
  if not redis.acl_check_cmd(unpack(words)) then table.insert(missing, '+' .. string.lower(words[1])) end
end
if #missing > 0 then return redis.error_reply('ERR ACL failure: this user lacks ' .. table.concat(missing, ' ')) end`;

/**
 * Rejects if some later call would be refused, though a probe would not: for a command that is rarely needed, or
 * because what was given as one server is a shard of a Cluster, which refuses keys of two slots.
 */
export async function checkAccess(client: Redis | Cluster, key: string): Promise<void> {
  const keys = client.isCluster ? [key] : [key, key.replace('{', '{other')];
  await client.eval(CHECK, keys.length, ...keys, ...COMMANDS, ...(client.isCluster ? ['ASKING'] : []));
}

/** Rejects with the reason why TLS fails, which ioredis drops when it asks a Cluster or a sentinel for addresses. */
export async function checkTls(options: ConnectionOptions, signal: AbortSignal): Promise<void> {
  const socket = connect(options);
  // A server's verdict on the client's certificate comes only after the handshake, so any reply is awaited.
  socket.write('PING\r\n');
  await Promise.race([once(socket, 'data', { signal }), once(socket, 'close')]).finally(() => socket.destroy());
}

/** Errors that waiting will not cure. By way of Sentinel, only an error's message arrives, and not its code. */
const ADVICE: readonly (readonly [RegExp, string])[] = [
  [/^(MOVED|CROSSSLOT)/, 'this is a Redis Cluster, so give its URLs as cluster'],
  [/cluster support disabled/, 'this is not a Redis Cluster, so give its URL as url'],
  [/No such master/, 'check sentinel.name'],
  [/WRONGPASS|NOAUTH/, 'check the user name and password'],
  [/NOPERM|ERR (The user executing|ACL failure)/, 'give this user the ACL rules in docs/redis.md'],
  [/acl_check_cmd/, 'it needs Redis 7 or Valkey'],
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
