// Each gateway runs on the first core. wrk and the upstream, an nginx that answers at once, share the second.

import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { exportJWK, generateKeyPair, SignJWT } from 'jose';
import { startRedis } from '../test/support/redis.ts';
import { freePort, startServer } from '../test/support/server.ts';
import { LIMITS } from './contenders.js';
import { compare, inRounds, list, median } from './figures.js';
import { AGENTS } from './load.js';

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const onCore = (core, command, ready) => startServer('taskset', ['-c', String(core), ...command], { ready });

export async function gateways() {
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
  const sign = (sub, client_id) =>
    new SignJWT({ sub, client_id, iss: origin, aud: 'api' })
      .setExpirationTime('1h')
      .setProtectedHeader({ alg: 'RS256' })
      .sign(privateKey);
  const tokens = await Promise.all(Array.from({ length: 10_000 }, (_, id) => sign(`user-${id}`, AGENTS[id % 3])));

  const nginx = (core, http) => {
    const config = `daemon off; master_process off; pid ${file('')}; error_log stderr notice; events {}
      http { access_log off; keepalive_requests 1000000000; client_body_temp_path ${folder}; proxy_temp_path ${folder}; ${http} }`;
    return onCore(core, ['nginx', '-e', 'stderr', '-c', file(config)], /nginx\/|getrlimit/);
  };
  const upstreamPort = await freePort();
  const upstream = `http://127.0.0.1:${upstreamPort}`;
  const api = await nginx(1, `server { listen 127.0.0.1:${upstreamPort}; return 200 '{"ok":true}'; }`);

  const serve = (port, { limit = LIMITS.user, ...more } = {}) => {
    const operators = { acme: { clients: AGENTS, limits: [{ limit: LIMITS.operator, per: '1m' }] } };
    const policy = { user: [{ limit, per: '1m' }], operators };
    const config = { listen: `127.0.0.1:${port}`, upstream, auth, policy, settings: `${file('')}.db`, ...more };
    return onCore(
      0,
      ['node', here('../dist/cli/main.js'), 'serve', '--config', file(JSON.stringify(config))],
      /listening/,
    );
  };
  const starters = {
    grantquota: serve,
    'Fastify, jose, three limiters': (port) =>
      onCore(0, ['node', here('./workers/fastify.js'), JSON.stringify({ port, upstream, auth })], /listening/),
    'nginx limit_req, no token check': (port) =>
      nginx(
        0,
        `limit_req_zone $http_authorization zone=grant:32m rate=100000r/s;
        upstream api { server 127.0.0.1:${upstreamPort}; keepalive 64; }
        server { listen 127.0.0.1:${port}; location / { limit_req zone=grant burst=1000 nodelay;
          proxy_http_version 1.1; proxy_set_header Connection ""; proxy_pass http://api; } }`,
      ),
  };

  async function wrk(port, bearers, connections, seconds, pauseMs) {
    const script = file(`local requests, n = {}, 0
      function init() for token in io.lines("${file(bearers.join('\n'))}") do
        requests[#requests + 1] = wrk.format("GET", "/items", { Authorization = "Bearer " .. token }) end end
      function request() n = n % #requests + 1; return requests[n] end
      ${pauseMs ? `function delay() return ${pauseMs} end` : ''}
      function done(all, latency) io.write(string.format('\\n[%d,%f,%d,%d,%f]', all.requests,
        all.requests / all.duration * 1e6, all.errors.status, all.errors.read + all.errors.timeout, latency:percentile(99) / 1000)) end`);
    const command = [
      '-c',
      '1',
      'wrk',
      '-t1',
      `-c${connections}`,
      `-d${seconds}s`,
      '-s',
      script,
      `http://127.0.0.1:${port}`,
    ];
    const { stdout } = await promisify(execFile)('taskset', command);
    const [calls, rate, refused, failed, p99Ms] = JSON.parse(stdout.split('\n').at(-1));
    return { calls, rate, refused, failed, p99Ms };
  }

  function allPassed(run) {
    if (run.refused + run.failed > 0) throw new Error(`${run.refused} requests were refused, and ${run.failed} failed`);
    return run;
  }

  /** By what the first token's grant is told that it has left. */
  async function checkCounted(port, rounds) {
    const { headers } = await fetch(`http://127.0.0.1:${port}`, { headers: { authorization: `Bearer ${tokens[0]}` } });
    const counted = LIMITS.grant - Number(/;r=(\d+)/.exec(headers.get('ratelimit'))[1]) - 1;
    if (counted < rounds) throw new Error(`${counted} of at least ${rounds} calls were counted`);
  }

  const rates = await inRounds(Object.keys(starters), async (name) => {
    const port = await freePort();
    const gateway = await starters[name](port);
    const isNode = !name.startsWith('nginx');
    // Long enough to verify every token, and for grantquota to store every first sighting.
    const warmUp = await wrk(port, tokens, 64, isNode ? 12 : 1);
    const { calls, rate } = allPassed(await wrk(port, tokens, 64, 8));
    if (isNode) await checkCounted(port, Math.floor(warmUp.calls / tokens.length) + Math.floor(calls / tokens.length));
    await gateway.stop();
    return rate;
  });
  const comparison = compare('Gateway on one core, RS256 tokens', 'requests a second', rates);

  const redis = await startRedis();
  const port = await freePort();
  const gateway = await serve(port, { limit: 100, counters: redis.url });
  const [runaway, ...quiet] = tokens.slice(0, 200);
  await wrk(port, [runaway], 16, 2);
  await wrk(port, quiet, 1, 2, 2);
  const runs = await inRounds(['alone', 'beside'], async (name) => {
    const [calm, flood] = await Promise.all([
      wrk(port, quiet, 1, 3, 5),
      name === 'beside' && wrk(port, [runaway], 16, 3),
    ]);
    return { p99Ms: allPassed(calm).p99Ms, refusals: flood.rate };
  });
  list('Quiet users through the gateway, on Redis', {
    'p99 alone, ms': median(runs.get('alone').map(({ p99Ms }) => p99Ms)),
    'p99 beside a runaway on 16 connections, ms': median(runs.get('beside').map(({ p99Ms }) => p99Ms)),
    'the runaway’s refusals a second': median(runs.get('beside').map(({ refusals }) => refusals)),
  });

  await Promise.all([gateway, redis, api].map((server) => server.stop()));
  issuer.close();
  rmSync(folder, { recursive: true });
  return comparison;
}
