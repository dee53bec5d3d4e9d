// The CPU that a middleware adds to a request in Express, and what the request takes without it.
//
// The difference is small beside the noise of a network and a client. So requests go through Node's HTTP server over
// a stream in memory, and short runs with and without the middleware take turns.

import { createServer } from 'node:http';
import { Duplex } from 'node:stream';
import { setImmediate as nextTurn } from 'node:timers/promises';
import express from 'express';
import { MemoryStore, rateLimit } from 'express-rate-limit';
import { quotaMiddleware } from 'grantquota/express';
import { grantquota } from '../contenders.js';
import { createLoad, finish, options, profiled, untilStored } from '../load.js';
import { LIMITS } from '../workloads.js';

const { name = 'grantquota', workload, windowS = 60, users = 10_000, seconds = 4, profile } = options();
const CALLS_A_TURN = 200;

/** Both send the RateLimit and RateLimit-Policy headers. */
const MIDDLEWARE = {
  async grantquota() {
    const { quotas, counted } = await grantquota({ workload, windowS });
    const caller = ({ headers }) => ({ user: headers['x-user'], agent: headers['x-agent'] });
    return { handlers: [quotaMiddleware({ quotas, caller })], counted };
  },
  'express-rate-limit'() {
    const store = new MemoryStore();
    const common = { windowMs: 1000 * windowS, standardHeaders: 'draft-8', legacyHeaders: false };
    const grantOf = ({ headers }) => `${headers['x-user']}:${headers['x-agent']}`;
    const userOf = ({ headers }) => headers['x-user'];
    return {
      handlers: [
        rateLimit({ ...common, identifier: 'grant', limit: LIMITS.rate / 2, keyGenerator: grantOf }),
        rateLimit({ ...common, identifier: 'user', limit: LIMITS.rate, keyGenerator: userOf, store }),
      ],
      counted: async (user) => ({ rate: (await store.get(user)).totalHits }),
    };
  },
};

/** An app with these handlers, as a contender. Each call in flight has a connection of its own. */
function serve({ handlers, counted }) {
  const app = express();
  for (const handler of handlers) app.use(handler);
  const server = createServer(app.get('/reports', (_, response) => response.json({ ok: true })));
  const idle = [];

  function connect() {
    let answer;
    const socket = new Duplex({
      decodeStrings: false,
      read() {},
      write(chunk, _, done) {
        done();
        const text = String(chunk);
        if (text.startsWith('HTTP/') && !text.startsWith('HTTP/1.1 200')) throw new Error(`a request got ${text}`);
        if (text.endsWith('}')) answer();
      },
    });
    server.emit('connection', socket);
    return (request) =>
      new Promise((resolve) => {
        answer = resolve;
        socket.push(request);
      });
  }

  async function call(user, agent) {
    const send = idle.pop() ?? connect();
    await send(`GET /reports HTTP/1.1\r\nHost: api\r\nX-User: ${user}\r\nX-Agent: ${agent}\r\n\r\n`);
    // The response is finished in callbacks that are queued by now.
    await new Promise(process.nextTick);
    idle.push(send);
  }
  return { call, counted };
}

const contender = serve(await MIDDLEWARE[name]());
const [limited, bare] = [contender, serve({ handlers: [] })].map((app) => createLoad(app, { workload, users }));

async function cpuUsOf(load) {
  const before = process.cpuUsage();
  for (let call = 0; call < CALLS_A_TURN; call++) await load.next();
  // Timers run only here, so background work is put down to the middleware.
  if (load === limited) await nextTurn();
  const { user, system } = process.cpuUsage(before);
  return user + system;
}

async function takeTurns(forS) {
  let [limitedUs, bareUs, calls] = [0, 0, 0];
  for (const endMs = performance.now() + 1000 * forS; performance.now() < endMs; calls += CALLS_A_TURN) {
    limitedUs += await cpuUsOf(limited);
    bareUs += await cpuUsOf(bare);
  }
  return [(limitedUs - bareUs) / calls, bareUs / calls];
}

await limited.introduceGrantsTo(contender);
if (name === 'grantquota') await untilStored(users);
await takeTurns(1);
const result = await profiled(profile, () => takeTurns(seconds));
await limited.verify();
finish(result);
