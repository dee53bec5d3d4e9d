// What `meter: llm` adds to a Chat Completions call. Two gateways with the same policy take turns on the first core, and
// only one of them meters. The load and a mock provider share the second. Then what `meteredFetch` adds to `fetch`.

import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { promisify } from 'node:util';
import { billFor, NO_TOKENS } from '../test/support/providers/bill.ts';
import { FORMATS } from '../test/support/providers/formats.ts';
import { freePort } from '../test/support/server.ts';
import { isChosenCase, numberFrom, profilePath } from './environment.js';
import { format, inRounds, median } from './figures.js';
import { allPassed, here, onCore, saveProfile, setUp, usageOf } from './gateway.js';

const MODEL = 'gpt-4o-mini';
const CHUNKS = 100;
const COMPLETION = {
  model: MODEL,
  pieces: Array(CHUNKS).fill(' word'),
  tokens: { ...NO_TOKENS, fresh: 250, visible: CHUNKS },
};

/** Too high to be reached. */
const POLICY = {
  user: [
    { limit: 1e8, per: '1m' },
    { limit: 1e12, unit: 'tokens', resets: 'monthly' },
    { limit: '$1000000', resets: 'monthly' },
  ],
};

/** wrk keeps a copy of the request for each user, so large requests have fewer. */
const SIZES = [
  { name: '1 KB', bytes: 1e3, users: 1000, connections: 64 },
  { name: '1 MB', bytes: 1e6, users: 32, connections: 8 },
];

/** A tool's result: a source file, with an escape every few words. */
const SOURCE = '  if (user.name === "Zoë") {\n\treturn greet("hello", user.name); // → the usual way\n  }\n'.repeat(40);

/** One step of a coding agent. */
const stepOf = (id) => [
  {
    role: 'assistant',
    content: 'Let me read that file.',
    tool_calls: [{ id, type: 'function', function: { name: 'read', arguments: JSON.stringify({ path: `${id}.ts` }) } }],
  },
  { role: 'tool', tool_call_id: id, content: SOURCE },
];

/**
 * A conversation of about so many bytes: two turns of talk, and then a coding agent's steps. A stream does not ask for
 * its usage, so the meter has to.
 */
function requestOf(bytes, stream) {
  const content = 'Say "hello" to Zoë, and then write a line.\n'.repeat(9);
  const steps = Math.round((bytes - 1000) / Buffer.byteLength(JSON.stringify(stepOf('call_100'))));
  const messages = [
    { role: 'user', content },
    { role: 'assistant', content },
    ...Array.from({ length: steps }, (_, index) => stepOf(`call_${index}`)).flat(),
  ];
  const body = JSON.stringify({ model: MODEL, messages, max_completion_tokens: 1000, stream });
  return { path: `/v1/chat/completions${stream ? '?stream' : ''}`, body };
}

/** The time that a process has spent on a CPU, which Linux counts in hundredths of a second. */
function cpuUs({ pid }) {
  const [user, system] = readFileSync(`/proc/${pid}/stat`, 'utf8').split(' ').slice(13, 15);
  return 10_000 * (Number(user) + Number(system));
}

const MOMENTS = { 'first token': 'firstMs', 'whole call': 'wholeMs' };

const p99 = (values) => values.toSorted((a, b) => a - b)[Math.floor(0.99 * values.length)];

function printRow(title, cells) {
  const text = cells.map((cell) => (typeof cell === 'number' ? format(cell) : cell).padStart(15));
  console.log(`  ${title.padEnd(28)}${text.join('')}`);
}

/** Throws unless a user has been charged the provider's own count for each of so many calls. */
function checkBilled(usage, calls) {
  const [, tokens, microusd] = usage.limits.map(({ used }) => used);
  const bill = billFor(MODEL, COMPLETION.tokens);
  if (tokens === calls * bill.tokens && microusd === calls * bill.microusd) return;
  throw new Error(`${calls} calls of ${JSON.stringify(bill)} were charged ${JSON.stringify({ tokens, microusd })}`);
}

export async function llm() {
  const { callers, file, start, wrk, stop } = await setUp(1004);
  const seconds = numberFrom('DURATION', 2);
  const port = await freePort();
  const answers = {
    whole: JSON.stringify(FORMATS.chat.whole(COMPLETION)),
    withUsage: FORMATS.chat.stream({ ...COMPLETION, includeUsage: true }),
    withoutUsage: FORMATS.chat.stream(COMPLETION),
  };
  const mock = ['node', here('./workers/provider.js'), JSON.stringify({ port, ...answers })];
  const direct = { port, ...(await onCore(1, mock, /listening/)) };
  const config = { upstream: `http://127.0.0.1:${port}`, policy: POLICY };
  const profile = profilePath('llm', 'metered');
  const gateways = {
    unmetered: await start('grantquota', { config }),
    metered: await start('grantquota', {
      config: { ...config, routes: [{ match: 'POST /v1/*', meter: 'llm' }] },
      profile,
    }),
  };

  async function throughput({ users, connections }, post) {
    async function measure(name, forSeconds = seconds) {
      const before = cpuUs(gateways[name]);
      const run = allPassed(await wrk({ ...gateways[name], post }, callers.slice(0, users), connections, forSeconds));
      return { rate: run.rate, cpuUs: (cpuUs(gateways[name]) - before) / run.calls };
    }
    for (const name in gateways) await measure(name, 2 * seconds);
    const runs = [...(await inRounds(Object.keys(gateways), measure)).values()];
    const [rates, cpus] = ['rate', 'cpuUs'].map((key) => runs.map((some) => median(some.map((run) => run[key]))));
    const percent = (part, whole) => `${Math.round((100 * part) / whole)}%`;
    printRow('', ['unmetered', 'metered', 'speed kept']);
    printRow('calls a second', [...rates, percent(rates[1], rates[0])]);
    printRow('µs of gateway CPU a call', [...cpus, percent(cpus[0], cpus[1])]);
  }

  /** The caller is one that makes no other calls, so that its bill can be checked. */
  async function latency({ user, token }, { path, body }) {
    const ports = [direct, gateways.unmetered, gateways.metered].map(({ port }) => port);
    const options = JSON.stringify({ ports, path, bodyFile: file(body), token, seconds: 4 * seconds });
    const command = ['-c', '1', 'node', here('./workers/first-token.js'), options];
    const { stdout } = await promisify(execFile)('taskset', command, { maxBuffer: 2 ** 28 });
    const { times, calls } = JSON.parse(stdout);
    checkBilled(await usageOf(gateways.metered, user), calls);
    printRow(`ms, of ${format(times[0].length)} calls each`, [
      'direct',
      'unmetered',
      'metered',
      'over unmetered',
      'over direct',
    ]);
    for (const [moment, key] of Object.entries(MOMENTS)) {
      for (const statistic of [median, p99]) {
        const [alone, unmetered, metered] = times.map((some) => statistic(some.map((time) => time[key])));
        printRow(`${moment}, ${statistic.name}`, [alone, unmetered, metered, metered - unmetered, metered - alone]);
      }
    }
  }

  /** The application has the first core to itself, since the gateways are idle. */
  async function inApplication({ path, body }) {
    const url = `http://127.0.0.1:${port}${path}`;
    const options = JSON.stringify({ url, bodyFile: file(body), policy: POLICY, seconds });
    const command = ['-c', '0', 'node', here('./workers/metered-fetch.js'), options];
    const { stdout } = await promisify(execFile)('taskset', command, { maxBuffer: 2 ** 28 });
    const { times, calls, usage } = JSON.parse(stdout);
    checkBilled(usage, calls);
    printRow(`ms, of ${format(times[0].length)} calls each`, ['fetch', 'meteredFetch', 'added']);
    for (const [moment, key] of Object.entries(MOMENTS)) {
      const [plain, metered] = times.map((some) => median(some.map((time) => time[key])));
      printRow(`${moment}, median`, [plain, metered, metered - plain]);
    }
  }

  try {
    for (const size of SIZES) {
      for (const stream of [false, true]) {
        const title = `A model call of ${size.name}, ${stream ? `streamed in ${CHUNKS} chunks` : 'answered whole'}`;
        const post = requestOf(size.bytes, stream);
        if (isChosenCase(`${title}, through the gateway`)) {
          console.log(`\n${title}, through the gateway`);
          await throughput(size, post);
          await latency(callers.pop(), post);
        }
        if (isChosenCase(`${title}, through meteredFetch`)) {
          console.log(`\n${title}, through meteredFetch`);
          await inApplication(post);
        }
      }
    }
    if (profile) await saveProfile(gateways.metered, profile);
  } finally {
    await Promise.all([direct, ...Object.values(gateways)].map((server) => server.stop()));
    await stop();
  }
}
