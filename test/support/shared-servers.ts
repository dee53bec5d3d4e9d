// Servers that a worker starts when a test first asks for one, and keeps for all of its files. Each test takes a prefix
// or a database of its own. A test that breaks a server, or reads all that is in it, starts its own instead.
import { startCluster } from './cluster.ts';
import { startPgBouncer, startPostgres } from './postgres.ts';
import { startRedis } from './redis.ts';

function once<Address>(start: () => Promise<Address>): () => Promise<Address> {
  let started: Promise<Address> | undefined;
  return () => {
    started ??= start();
    return started;
  };
}

export const sharedRedis = once(async () => (await startRedis()).url);
export const sharedValkey = once(async () => (await startRedis({ program: 'valkey-server' })).url);
export const sharedCluster = once(async () => (await startCluster()).cluster);
export const sharedPostgres = once(async () => (await startPostgres()).url);
export const sharedPgBouncer = once(async () => {
  const { port } = await startPgBouncer(await sharedPostgres());
  return `postgres://postgres@127.0.0.1:${port}/postgres`;
});
