// Each gateway runs on the first core. wrk and the upstream, an nginx that answers at once, share the second.

import { execFile } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { basename, dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { isDeepStrictEqual, promisify } from 'node:util';
import { exportJWK, generateKeyPair, SignJWT } from 'jose';
import { findProgram, installHint } from '../test/support/programs.ts';
import { startRedis } from '../test/support/redis.ts';
import { freePort, startServer } from '../test/support/server.ts';
import { numberFrom, profilePath } from './environment.js';
import { compare, inRounds, list, median } from './figures.js';
import { AGENTS, countsOf, estimateOf, expectedCounts, LIMITS, policyOf, trueCostOf } from './workloads.js';

export const here = (path) => fileURLToPath(new URL(path, import.meta.url));
export const onCore = (core, command, ready) => startServer('taskset', ['-c', String(core), ...command], { ready });

/** A metered call's path gives its estimate, and the upstream reports the number in its query as the true cost. */
const PATHS = ['/chat', '/embed', '/search', '/summary'];
const ESTIMATES = Object.fromEntries(PATHS.map((path, index) => [path, estimateOf(7 * index)]));
const SECRET = randomUUID();

/** Starts a token issuer and an upstream. Each of the `callers` is one user's agent, which always makes the same call. */
export async function setUp(users) {
  const nginxPath = findProgram('nginx');
  if (!nginxPath) throw new Error(`nginx is missing. Install it with: ${installHint('nginx')}`);
  await promisify(execFile)('sh', ['-c', 'command -v wrk']).catch(() => {
    throw new Error('wrk is missing. Install it with: sudo apt-get install wrk');
  });
  const folder = mkdtempSync(join(tmpdir(), 'grantquota-bench-'));
  let files = 0;
  const file = (text) => {
    writeFileSync(join(folder, String(++files)), text);
    return join(folder, String(files));
  };

  const { privateKey, publicKey } = await generateKeyPair('RS256');
  const jwks = JSON.stringify({ keys: [await exportJWK(publicKey)] });
  const issuer = createServer((_, response) => response.end(jwks)).listen(0, '127.0.0.1');
  await once(issuer, 'listening');
  const origin = `http://127.0.0.1:${issuer.address().port}`;
  const auth = { issuer: origin, jwks: `${origin}/jwks`, audience: 'api', firstParty: [] };
  async function callerOf(_, id) {
    const user = `user-${id}`;
    const token = await new SignJWT({ sub: user, client_id: AGENTS[id % 3], iss: origin, aud: 'api' })
      .setExpirationTime('1h')
      .setProtectedHeader({ alg: 'RS256' })
      .sign(privateKey);
    return { user, token, path: PATHS[id % PATHS.length], trueCost: trueCostOf(id) };
  }
  const callers = await Promise.all(Array.from({ length: users }, callerOf));

  function nginx(core, http) {
    const temporary = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((use) => `${use}_temp_path ${folder};`);
    const config = `daemon off; master_process off; pid ${file('')}; error_log stderr notice; events {}
      http { access_log off; keepalive_requests 1000000000; ${temporary.join(' ')} ${http} }`;
    return onCore(core, [nginxPath, '-e', 'stderr', '-c', file(config)], /nginx\/|getrlimit/);
  }

  const [plainPort, meteredPort] = [await freePort(), await freePort()];
  const api = await nginx(
    1,
    `server { listen 127.0.0.1:${plainPort}; return 200 '{"ok":true}'; }
    server { listen 127.0.0.1:${meteredPort}; add_header Grantquota-Cost "tokens=$arg_n"; return 200 '{"ok":true}'; }`,
  );
  const upstreamFor = (workload) => `http://127.0.0.1:${workload === 'metered' ? meteredPort : plainPort}`;

  function node(profile, args) {
    const flags = profile && ['--cpu-prof', '--cpu-prof-dir', dirname(profile), '--cpu-prof-name', basename(profile)];
    return onCore(0, ['node', ...(flags ?? []), ...args], /"listening"|^listening/m);
  }

  const starters = {
    grantquota({ port, adminPort, profile, counters, config: changes, flags = [], ...options }) {
      const routes = PATHS.map((path) => ({ match: `GET ${path}`, cost: { tokens: ESTIMATES[path] } }));
      const config = {
        listen: `127.0.0.1:${port}`,
        admin: { listen: `127.0.0.1:${adminPort}`, secret: SECRET },
        upstream: upstreamFor(options.workload),
        auth,
        policy: policyOf(options),
        routes: options.workload === 'metered' ? routes : undefined,
        settings: `${file('')}.db`,
        counters,
        ...changes,
      };
      return node(profile, [...flags, here('../dist/cli/main.js'), 'serve', '--config', file(JSON.stringify(config))]);
    },
    fastify({ profile, ...options }) {
      const config = { ...options, upstream: upstreamFor(options.workload), auth, estimates: ESTIMATES };
      return node(profile, [here('./workers/fastify.js'), JSON.stringify(config)]);
    },
    nginx: ({ port }) =>
      nginx(
        0,
        `limit_req_zone $http_authorization zone=grant:32m rate=100000r/s;
        upstream api { server 127.0.0.1:${plainPort}; keepalive 64; }
        server { listen 127.0.0.1:${port}; location / { limit_req zone=grant burst=1000 nodelay;
          proxy_http_version 1.1; proxy_set_header Connection ""; proxy_pass http://api; } }`,
      ),
  };

  async function start(name, options) {
    const ports = { port: await freePort(), adminPort: await freePort() };
    return { ...ports, ...(await starters[name]({ ...ports, ...options })) };
  }

  /** The callers call in turn, for whole seconds. With `post`, they all send its JSON `body` to its `path`. */
  async function wrk({ port, post }, callers, connections, seconds, pauseMs) {
    const lines = callers.map(({ path, trueCost, token }) => `${post?.path ?? `${path}?n=${trueCost}`} ${token}`);
    const script = file(`local requests, n = {}, 0
      local body = ${post ? `io.open("${file(post.body)}"):read("*a")` : 'nil'}
      function init() for line in io.lines("${file(lines.join('\n'))}") do
        local target, token = line:match("(%S+) (%S+)")
        requests[#requests + 1] = wrk.format(body and "POST" or "GET", target,
          { Authorization = "Bearer " .. token, ["Content-Type"] = body and "application/json" }, body) end end
      function request() n = n % #requests + 1; return requests[n] end
      ${pauseMs ? `function delay() return ${pauseMs} end` : ''}
      function done(all, latency) io.write(string.format('\\n[%d,%f,%d,%d,%f,%f]', all.requests,
        all.requests / all.duration * 1e6, all.errors.status, all.errors.read + all.errors.timeout,
        latency:percentile(50) / 1000, latency:percentile(99) / 1000)) end`);
    const args = ['-t1', `-c${connections}`, `-d${Math.ceil(seconds)}s`, '-s', script, `http://127.0.0.1:${port}`];
    const { stdout } = await promisify(execFile)('taskset', ['-c', '1', 'wrk', ...args]);
    const [calls, rate, refused, failed, medianMs, p99Ms] = JSON.parse(stdout.split('\n').at(-1));
    return { calls, rate, refused, failed, medianMs, p99Ms };
  }

  async function stop() {
    await api.stop();
    issuer.close();
    rmSync(folder, { recursive: true });
  }

  return { callers, auth, file, start, wrk, stop };
}

export function allPassed(run) {
  if (run.refused + run.failed > 0) throw new Error(`${run.refused} requests were refused, and ${run.failed} failed`);
  return run;
}

export const usageOf = (gateway, user) => askAdmin(gateway, 'usage', { user });

async function askAdmin({ adminPort }, operation, body) {
  const response = await fetch(`http://127.0.0.1:${adminPort}/v1/${operation}`, {
    method: 'POST',
    headers: { authorization: `Bearer ${SECRET}`, 'content-type': 'application/json' },
    body: JSON.stringify(body),
  });
  return response.json();
}

/**
 * Throws unless the caller's user has a call counted for each time that the `runs` of wrk went through all `callers`,
 * the true cost of each call, and no slot. The call that is under way when a run ends may keep its estimate.
 */
async function checkCounted(gateway, workload, { user, path, trueCost }, runs, callers) {
  const counts = countsOf(await usageOf(gateway, user));
  const least = runs.reduce((sum, { calls }) => sum + Math.floor(calls / callers.length), 0);
  const isRight = Array.from({ length: runs.length + 1 }).some((_, brokenOff) => {
    const tokens = (counts.rate - brokenOff) * trueCost + brokenOff * ESTIMATES[path];
    return brokenOff <= counts.rate - least && isDeepStrictEqual(counts, expectedCounts(workload, counts.rate, tokens));
  });
  if (!isRight) throw new Error(`after ${least} or more calls of ${trueCost}, ${user} has ${JSON.stringify(counts)}`);
}

/** Node saves a CPU profile only when it exits by itself. */
export async function saveProfile({ pid }, path) {
  rmSync(path, { force: true });
  process.kill(pid, 'SIGTERM');
  for (let waitedS = 0; waitedS < 60 && existsSync(`/proc/${pid}`); waitedS++) await sleep(1000);
}

export async function gateways() {
  const { callers, start, wrk, stop } = await setUp(10_000);
  const table = {
    title: 'Gateway on one core, RS256 tokens',
    unit: 'requests a second',
    beside: ['99th percentile, ms'],
    namesFor: (workload) => ['grantquota', 'fastify', ...(workload === 'rate' ? ['nginx'] : [])],
  };
  return compare(table, async (name, workload) => {
    const isNode = name !== 'nginx';
    const profile = isNode ? profilePath('gateway', workload, name) : undefined;
    const gateway = await start(name, { workload, windowS: numberFrom('WINDOW', 60), profile });
    try {
      // Long enough to verify every token, and for grantquota to store every grant.
      const runs = [await wrk(gateway, callers, 64, isNode ? 8 : 1)];
      if (runs[0].calls < callers.length) runs.push(await wrk(gateway, callers, 64, 20));
      runs.push(allPassed(await wrk(gateway, callers, 64, numberFrom('DURATION', 4))));
      // wrk takes the first request to check its script, and does not send it. So the sample starts at the second.
      const sample = isNode ? callers.filter((_, id) => id % 500 === 1) : [];
      for (const caller of sample) await checkCounted(gateway, workload, caller, runs, callers);
      if (profile) await saveProfile(gateway, profile);
      return [runs.at(-1).rate, runs.at(-1).p99Ms];
    } finally {
      await gateway.stop();
    }
  }).finally(stop);
}

/** The same callers, by a key and by a token that has been verified before. */
export async function keys() {
  const { callers, auth, start, wrk, stop } = await setUp(2000);
  const gateway = await start('grantquota', {
    workload: 'rate',
    windowS: 60,
    config: { auth: { ...auth, keys: true } },
  });
  const byKey = [];
  for (const [id, caller] of callers.entries()) {
    const { secret } = await askAdmin(gateway, 'create-key', { user: caller.user, agent: AGENTS[id % 3] });
    byKey.push({ ...caller, token: secret });
  }
  const ways = { 'by a cached token': callers, 'by a key': byKey };
  for (const all of Object.values(ways)) await wrk(gateway, all, 64, 3);
  const measure = async (name) => allPassed(await wrk(gateway, ways[name], 64, numberFrom('DURATION', 2))).rate;
  const runs = await inRounds(Object.keys(ways), measure, 7);
  list(
    'Gateway on one core, requests a second',
    Object.fromEntries([...runs].map(([name, rates]) => [name, median(rates)])),
  );
  await gateway.stop();
  await stop();
}

/** How long quiet users wait while a runaway sends all that it can. */
export async function flood() {
  const { callers, start, wrk, stop } = await setUp(200);
  const redis = await startRedis();
  const gateway = await start('grantquota', { limits: { ...LIMITS, rate: 100 }, counters: redis.url });
  const [runaway, ...quiet] = callers;
  await wrk(gateway, [runaway], 16, 2);
  await wrk(gateway, quiet, 1, 2, 2);
  const runs = await inRounds(['alone', 'beside'], async (name) => {
    const [calm, flood] = await Promise.all([
      wrk(gateway, quiet, 1, 3, 5),
      name === 'beside' && wrk(gateway, [runaway], 16, 3),
    ]);
    return { p99Ms: allPassed(calm).p99Ms, refusals: flood.rate };
  });
  list('Quiet users through the gateway, on Redis', {
    'p99 alone, ms': median(runs.get('alone').map(({ p99Ms }) => p99Ms)),
    'p99 beside a runaway on 16 connections, ms': median(runs.get('beside').map(({ p99Ms }) => p99Ms)),
    'the runaway’s refusals a second': median(runs.get('beside').map(({ refusals }) => refusals)),
  });
  await Promise.all([gateway.stop(), redis.stop()]);
  await stop();
}
