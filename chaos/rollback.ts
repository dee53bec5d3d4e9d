// A failover that surely loses entries: the replica hears nothing for a while before the primary is killed.
//
// The fleet's logs are so busy that a process soon reads each of them anew. So this stage also has quiet users, with a
// script. An observer reads their logs just before the kill, and not again until a writer has made them grow back.

import { setTimeout as sleep } from 'node:timers/promises';
import { createQuotas, type Quotas } from 'grantquota';
import { startEndpoint } from '../test/support/endpoint.ts';
import { startNode, untilAll } from '../test/support/nodes.ts';
import { startRelay } from '../test/support/relay.ts';
import { openCounters, PATIENT, viewOf } from './counters.ts';
import { eventually } from './fleet.ts';
import { idOf, type LogReader, redisLogs } from './logs.ts';
import { now, type Rollback } from './record.ts';
import type { Stage } from './stage.ts';
import { noonZone, policyIn, type Random } from './workload.ts';

/** Each part of the script has its own cost, so that a total tells which calls it counts. */
const TOKENS = { beforeCut: 1, lost: 100, afterFailover: 10_000 } as const;

/** How many calls of each user are lost, and how many follow. A dozen calls are enough for a compaction. */
const QUIET = [
  { user: 'same-length', lost: 1, later: 1 },
  { user: 'longer', lost: 1, later: 2 },
  { user: 'shorter', lost: 2, later: 1 },
  { user: 'snapshot-lost', lost: 12, later: 2 },
  { user: 'compacted-later', lost: 2, later: 12 },
] as const;

/** After one lost call, this user has a call whose reply is lost too. That call is sent again, to the new primary. */
const RESENT = { user: 'resent', lost: 1, later: 0 } as const;

const SCRIPT = [...QUIET, RESENT];
const USERS = SCRIPT.map(({ user }) => user);

export async function rollback(random: Random): Promise<Stage> {
  const primary = await startNode({});
  const link = await startRelay(primary.port);
  const replica = await startNode({}, () => [`replicaof 127.0.0.1 ${link.port}`]);
  await untilAll([replica], ['INFO', 'replication'], (reply) => reply.includes('master_link_status:up'));
  const endpoint = await startEndpoint(primary.port);
  const writerRelay = await startRelay(endpoint.port);
  const [oldLogs, newLogs] = [redisLogs([primary]), redisLogs([replica])];
  // With no shared limit to lease, each call is exactly one request and one entry.
  const { user, plans } = policyIn(noonZone());
  const policy = { user, plans };
  const open = (port: number): Quotas =>
    createQuotas({ policy, counters: openCounters({ redis: { url: `redis://127.0.0.1:${port}` } }, PATIENT) });
  const [writer, observer, fresh] = [open(writerRelay.port), open(endpoint.port), open(endpoint.port)];
  let result: Rollback | undefined;

  async function charge(user: string, tokens: number, times = 1): Promise<void> {
    for (let i = 0; i < times; i++) await writer.charge({ user, plan: 'spender', person: true }, { cost: { tokens } });
  }

  async function failOver(): Promise<void> {
    for (const user of USERS) await charge(user, TOKENS.beforeCut);
    await until('the replica has every log', async () => (await idsIn(newLogs)).every((ids) => ids.length > 0));

    const cutAt = now();
    link.dropReplies = true;
    for (const { user, lost } of SCRIPT) await charge(user, TOKENS.lost, lost);
    await sleep(1000 + random() * 500);

    writerRelay.dropReplies = true;
    const resending = charge(RESENT.user, TOKENS.afterFailover);
    await until('the primary has run the call', async () => (await oldLogs.read(`user:${RESENT.user}`)).length === 3);
    writerRelay.dropReplies = false;
    await viewOf(observer, USERS, 'spender');
    const atKill = await idsIn(oldLogs);

    endpoint.suspend();
    const killedAt = now();
    await primary.kill();
    await sleep(500);
    await replica.call('REPLICAOF', 'NO', 'ONE');
    const atPromotion = await idsIn(newLogs);
    endpoint.pointAt(replica.port);

    await resending;
    for (const { user, later } of SCRIPT) await charge(user, TOKENS.afterFailover, later);
    const regrown = await idsIn(newLogs);
    const views = await Promise.all([writer, observer, fresh].map((quotas) => viewOf(quotas, USERS, 'spender')));
    const quiet = SCRIPT.map(({ user, later }, i) => ({
      user,
      atKill: atKill[i] as string[],
      atPromotion: atPromotion[i] as string[],
      regrown: regrown[i] as string[],
      expected: TOKENS.beforeCut + TOKENS.afterFailover * (user === RESENT.user ? 1 : later),
      views: views.map((view) => view[user]?.person ?? 0),
    }));
    result = { cutAt, killedAt, quiet };
  }

  return {
    counters: { redis: { url: `redis://127.0.0.1:${endpoint.port}` } },
    faults: [['replica cut off, primary killed', 'failover', failOver]],
    openLogs: async () => redisLogs([replica]),
    rollback: () => result,
    async stop() {
      await Promise.allSettled([writer, observer, fresh, oldLogs, newLogs].map((each) => each.close()));
      for (const each of [link, endpoint, writerRelay]) each.stop();
      await Promise.all([primary.stop(), replica.stop()]);
    },
  };
}

function idsIn(logs: LogReader): Promise<string[][]> {
  return Promise.all(USERS.map(async (user) => (await logs.read(`user:${user}`)).map(idOf)));
}

async function until(what: string, passes: () => Promise<boolean>): Promise<void> {
  if (!(await eventually(passes))) throw new Error(`waited in vain until ${what}`);
}
