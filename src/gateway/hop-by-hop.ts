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

/** The lower-case names of a message's fields that concern one connection only, given its `Connection` field. */
export function hopByHop(connection: string | string[] | undefined): ReadonlySet<string> {
  if (connection === undefined || connection === 'keep-alive') return ALWAYS;
  const named = String(connection).toLowerCase().split(',');
  return new Set([...ALWAYS, ...named.map((name) => name.trim())]);
}
