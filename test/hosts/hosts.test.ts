import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { CHARGE_SECRET, startDecisions } from '../client/gateway.ts';
import { scratchFolder } from '../support/files.ts';
import { copyApps, HOST_ENV, hostFile, run } from '../support/hosts.ts';
import { createDatabase, hasPostgres, startPostgres } from '../support/postgres.ts';
import { hasRedis, startRedis } from '../support/redis.ts';
import { freePort, startServer } from '../support/server.ts';
import { EVENTUALLY, newPrefix } from '../support/shared-stores.ts';

const NEXT = hostFile('next/dist/bin/next');
const SLOW_MS = 300_000;

let apps: string;
beforeAll(async () => {
  const { folder, remove } = await copyApps();
  apps = folder;
  return remove;
}, SLOW_MS);

const hasServers = hasRedis && hasPostgres;
let newSharedStores: () => Promise<object>;
beforeAll(async () => {
  if (!hasServers) return undefined;
  const [redis, postgres] = await Promise.all([startRedis(), startPostgres()]);
  newSharedStores = async () => ({
    REDIS: redis.url,
    PREFIX: newPrefix(),
    DATABASE: await createDatabase(postgres.url),
  });
  return () => Promise.all([redis.stop(), postgres.stop()]);
});

/** Starts an application, with the stores that `stores` names for app.js, or else in memory. */
async function start([command, ...args]: string[], stores = {}) {
  const port = await freePort();
  const env = { ...HOST_ENV, PORT: String(port), DATABASE: '', REDIS: '', DENO_DIR: join(apps, 'deno'), ...stores };
  const { stop } = await startServer(command, args, { ready: /Ready/, cwd: apps, env });
  onTestFinished(stop);
  const origin = `http://127.0.0.1:${port}`;
  const get = (path: string, headers = {}) => fetch(origin + path, { headers });
  return {
    stop,
    get,
    post: (action: string, body: object) =>
      fetch(`${origin}/settings/agents/api/${action}`, {
        method: 'POST',
        headers: { origin, 'content-type': 'application/json' },
        body: JSON.stringify(body),
      }),
    /** The status of a call by an agent, or by the person. */
    async call(agent?: string) {
      const response = await get('/api/work', agent ? { 'x-agent': agent } : {});
      await response.text();
      return response.status;
    },
  };
}

type App = Awaited<ReturnType<typeof start>>;

async function expectTwoAgentsCheck({ call }: App) {
  const looping: number[] = [];
  for (let i = 0; i < 15; i++) looping.push(await call('looping'));
  expect(looping).toEqual([...Array(10).fill(200), ...Array(5).fill(429)]);
  expect([await call('second'), await call()]).toEqual([200, 200]);
}

async function expectStreamsKeepSlots({ get, call }: App) {
  const open = () => get('/api/work?stream', { 'x-agent': 'streaming' });
  const streams = [await open(), await open()];
  expect([...streams.map(({ status }) => status), await call('streaming')]).toEqual([200, 200, 429]);
  await Promise.all(streams.map(({ body }) => body?.cancel()));
  await expect.poll(() => call('streaming'), EVENTUALLY).toBe(200);
}

/** `visitFirst` is a request that comes before any call. */
function testHost(command: () => string[], visitFirst = '/settings/agents') {
  test('in memory, a looping agent stops at its share, and a second agent and the person pass', async () => {
    await expectTwoAgentsCheck(await start(command()));
  });

  test('so it is with SQLite, and use and a pause outlast a kill', async () => {
    const stores = { DATABASE: join(scratchFolder(), 'quotas.db') };
    const app = await start(command(), stores);
    expect((await app.get(visitFirst)).status).toBe(200);
    await expectTwoAgentsCheck(app);
    expect((await app.post('pause', { agent: 'second' })).status).toBe(204);
    expect((await app.post('share', { agent: 'second', share: 'plenty' })).status).toBe(422);
    expect(await (await app.get('/written')).json()).toBe(17);
    await app.stop();

    const { call } = await start(command(), stores);
    expect([await call('looping'), await call('second'), await call()]).toEqual([429, 403, 200]);
  });

  test('a stream keeps its slot until its client leaves', async () => {
    await expectStreamsKeepSlots(await start(command()));
  });

  test.skipIf(!hasServers)('the looping agent is stopped with Redis and PostgreSQL too', async () => {
    await expectTwoAgentsCheck(await start(command(), await newSharedStores()));
  });
}

describe.each([
  ['Bun', [hostFile('.bin/bun'), '--no-install']],
  ['Deno', [hostFile('deno/deno'), 'run', '-A', '--cached-only', '--node-modules-dir=manual']],
])('%s', (_name, runtime) => {
  testHost(() => [...runtime, 'server.js']);

  test.skipIf(!hasServers)(
    "Express stops the looping agent and frees slots, on the runtime's own node:http",
    async () => {
      const app = await start([...runtime, 'express.js'], await newSharedStores());
      await expectStreamsKeepSlots(app);
      await expectTwoAgentsCheck(app);
    },
  );
});

describe('Next.js', () => {
  const command = () => [process.execPath, NEXT, 'start', 'next', '--hostname', '127.0.0.1'];
  const databaseOfBuild = () => join(apps, 'build.db');

  beforeAll(async () => {
    await run(process.execPath, [NEXT, 'build', 'next'], {
      cwd: apps,
      env: { ...HOST_ENV, DATABASE: databaseOfBuild() },
    });
  }, SLOW_MS);

  test('the build opens no database', () => {
    expect(existsSync(join(apps, 'next/.next/BUILD_ID'))).toBe(true);
    expect(existsSync(databaseOfBuild())).toBe(false);
  });

  // The server component opens the quotas, so the routes get an instance from another copy of the package.
  testHost(command, '/usage');

  test('a server component sees the true costs and freed slots of a route', async () => {
    const { get, call } = await start(command());
    expect(await (await get('/usage')).text()).toContain('Used: 0, 0, 0.');
    expect([await call('first'), await call('second')]).toEqual([200, 200]);
    expect(await (await get('/usage')).text()).toContain('Used: 2, 14, 0.');
  });
});

test('on Cloudflare Workers, the quotas and each store refuse to start, and say why', async () => {
  const { build } = await import(pathToFileURL(hostFile('esbuild/lib/main.js')).href);
  const { Miniflare } = await import(pathToFileURL(hostFile('miniflare/dist/src/index.js')).href);
  const scriptPath = join(apps, 'worker.bundle.js');
  await build({
    entryPoints: [join(apps, 'worker.js')],
    outfile: scriptPath,
    bundle: true,
    format: 'esm',
    platform: 'node',
    conditions: ['workerd'],
    external: ['cloudflare:*'],
    // CommonJS packages need this to load Node's modules.
    banner: { js: "import { createRequire } from 'node:module'; const require = createRequire('/');" },
  });
  // Nothing listens there, and the refusal comes before any connection.
  const address = `127.0.0.1:${await freePort()}`;
  const worker = new Miniflare({
    modules: [{ type: 'ESModule', path: scriptPath }],
    modulesRoot: apps,
    compatibilityDate: '2026-04-01',
    compatibilityFlags: ['nodejs_compat'],
    bindings: { REDIS: `redis://${address}`, POSTGRES: `postgres://${address}/quotas` },
    cf: false,
  });
  onTestFinished(() => worker.dispose());
  const refusal = expect.stringMatching(/^unsupported-runtime: .*Cloudflare Workers.*decision API/);
  expect(await (await worker.dispatchFetch('http://localhost/')).json()).toEqual(Array(4).fill(refusal));
});

test("on Cloudflare Workers, the client needs none of Node's modules, and charges once when replies are lost", async () => {
  const { build } = await import(pathToFileURL(hostFile('esbuild/lib/main.js')).href);
  const { Miniflare } = await import(pathToFileURL(hostFile('miniflare/dist/src/index.js')).href);
  const entryPoints = [join(apps, 'client-worker.js')];
  const { outputFiles } = await build({ entryPoints, bundle: true, format: 'esm', platform: 'neutral', write: false });
  const { url, faults, seen, used } = await startDecisions();
  const worker = new Miniflare({
    modules: true,
    script: outputFiles[0].text,
    compatibilityDate: '2026-04-01',
    bindings: { URL: url, SECRET: CHARGE_SECRET },
    cf: false,
  });
  onTestFinished(() => worker.dispose());
  async function call(path: string, ...inTurn: typeof faults) {
    faults.push(...inTurn);
    const response = await worker.dispatchFetch(`http://localhost${path}`);
    await response.text();
    return [response.status, response.headers.has('ratelimit'), ...(await used())];
  }
  expect(await call('/charge', 'cut reply')).toEqual([200, true, 4_000_000]);
  expect(await call('/hold', 'cut reply', undefined, 'cut reply')).toEqual([200, true, 7_000_000]);
  expect(seen).toHaveLength(6);
  expect(await call('/charge')).toEqual([429, true, 7_000_000]);
  expect(await call('/charge', { status: 503, headers: { 'retry-after': '60' } })).toEqual([503, false, 7_000_000]);
});
