// One job of ../strain.js at one `size`, with settings at `url` or else in memory. It prints its figures by name.

import assert from 'node:assert/strict';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { createQuotas, memoryCounters } from 'grantquota';
import { sqlSettings } from 'grantquota/sql';

const { job, url, size } = JSON.parse(process.argv[2]);
const policy = { user: [{ limit: 1_000_000, resets: 'daily' }] };
const figures = {};
const open = async () =>
  createQuotas({ policy, counters: memoryCounters(), settings: url && (await sqlSettings({ url })) });

function heapBytes() {
  gc();
  return process.memoryUsage().heapUsed;
}

/** The CPU is that of all this process's threads, and not PostgreSQL's. */
async function timed(name, items, work) {
  const [start, cpu] = [performance.now(), process.cpuUsage()];
  await work();
  const { user, system } = process.cpuUsage(cpu);
  figures[`µs of CPU ${name}`] = (user + system) / items;
  figures[`µs of time ${name}`] = ((performance.now() - start) * 1000) / items;
}

async function repeat(times, inFlight, step) {
  for (let first = 0; first < times; first += inFlight) {
    await Promise.all(Array.from({ length: Math.min(inFlight, times - first) }, (_, i) => step(first + i)));
    if (first % 200 === 0) await nextTurn();
  }
}

/** Makes `size` items and closes, so that all writing is paid for. Gives quotas that have the items. */
async function fill(name, inFlight, step) {
  const quotas = await open();
  const before = heapBytes();
  await timed(`for each ${name}`, size, async () => {
    await repeat(size, inFlight, (i) => step(quotas, i));
    figures[`bytes of heap for each ${name}`] = (heapBytes() - before) / size;
    if (url) await quotas.close();
  });
  return url ? open() : quotas;
}

const JOBS = {
  async users() {
    const quotas = await fill('user', 200, (quotas, i) => quotas.charge({ user: `user-${i}`, agent: 'agent' }));
    figures['% of calls that are reported'] = (100 * (await quotas.report({ by: 'agent' }))[0].allowed) / size;
    await timed('for the first forget', 1, () => quotas.forget({ user: 'user-1' }));
    await timed('for the next forget', 1, () => quotas.forget({ user: 'user-2' }));
    return quotas;
  },
  async agents() {
    const quotas = await fill('agent', 200, (quotas, i) => quotas.charge({ user: 'ann', agent: `agent-${i}` }));
    await timed('to forget, for each agent', size, () => quotas.forget({ user: 'ann' }));
    return quotas;
  },
  async overrides() {
    const override = { limits: [{ limit: 5, resets: 'daily' }] };
    const quotas = await fill('override', 1, (quotas, i) => quotas.override({ user: `user-${i}` }, override));
    assert.equal((await quotas.usage({ user: `user-${size - 1}` })).limits[0].limit, 5);
    return quotas;
  },
  async 'audit rows'() {
    const quotas = await fill('audit row', 1, (quotas, i) => quotas.unblock({ user: `user-${i}` }));
    assert.equal((await quotas.auditLog({ target: { user: `user-${size - 1}` } })).length, 1);
    const pauses = 500;
    await timed('for a pause', pauses, () => repeat(pauses, 1, (i) => quotas.pause({ user: `user-${i}`, agent: 'a' })));
    return quotas;
  },
};

await (await JOBS[job]()).close();
console.log(JSON.stringify(figures));
