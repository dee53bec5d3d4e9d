const ALWAYS: ReadonlySet<string> = new Set([
  'connection',
  'http2-settings',
  'keep-alive',
  'proxy-authenticate',
  'proxy-authorization',
  'proxy-connection',
  'te',
  'trailer',
  'transfer-encoding',
  'upgrade',
]);

/** Nearly every `Connection` field is one of these, so their sets are made once. */
const USUAL = new Map(['keep-alive', 'Keep-Alive', 'close'].map((field) => [field, withNamed(field)]));

/** The lower-case names of a message's fields that concern one connection only, given its `Connection` field. */
export function hopByHop(connection: string | string[] | undefined): ReadonlySet<string> {
  if (connection === undefined) return ALWAYS;
  const field = String(connection);
  return USUAL.get(field) ?? withNamed(field);
}

function withNamed(connection: string): ReadonlySet<string> {
  const named = connection.toLowerCase().split(',');
  return new Set([...ALWAYS, ...named.map((name) => name.trim())]);
}
