// The peer: rate-limiter-flexible, with a limiter for each counter of a workload.

import { Redis } from 'ioredis';
import pg from 'pg';
import { RateLimiterMemory, RateLimiterPostgres, RateLimiterRedis } from 'rate-limiter-flexible';
import { LIMITS } from './workloads.js';

const DAY_S = 86_400;
/** In memory each key has a timer, and Node's timers cannot be set for more than 24.8 days. */
const MONTH_S = 24 * DAY_S;
/** So that the slots of a process that died come back. */
const SLOT_S = 3600;

/** Gives a function that makes a limiter on the store at `url`. */
function limitersOn(url, tuned) {
  if (!url) return (options) => new RateLimiterMemory({ ...options, ...(tuned && { keyPrefix: '' }) });
  if (url.startsWith('redis')) {
    const storeClient = new Redis(url, { enableAutoPipelining: tuned });
    return (options) => new RateLimiterRedis({ ...options, storeClient });
  }
  const storeClient = new pg.Pool({ connectionString: url, max: 10 });
  return (options) =>
    new Promise((resolve, reject) => {
      const onTable = (error) => (error ? reject(error) : resolve(limiter));
      const limiter = new RateLimiterPostgres({ ...options, storeClient }, onTable);
    });
}

/**
 * `tuned` is the other set-up worth trying: no key prefix in memory, and auto-pipelining on Redis. PostgreSQL has none.
 * A call's limiters run in parallel on a store, and in turn in memory, which is the quicker way in each place.
 */
export async function flexible({ workload = 'rate', url, windowS = 60 }, tuned) {
  const limiter = limitersOn(url, tuned);
  const pair = async (name, duration) => ({
    grants: await limiter({ keyPrefix: `grant_${name}`, points: LIMITS[name] / 2, duration }),
    users: await limiter({ keyPrefix: `user_${name}`, points: LIMITS[name], duration }),
  });
  const operators = await limiter({ keyPrefix: 'operator', points: LIMITS.operator, duration: windowS });
  const rate = await pair('rate', windowS);
  const daily = workload === 'daily' && (await pair('daily', DAY_S));
  const tokens = workload === 'metered' && (await pair('tokens', MONTH_S));
  const slots = workload === 'metered' && (await pair('slots', SLOT_S));

  async function admitInTurn(user, agent, estimate) {
    const grant = `${user}:${agent}`;
    const result = await rate.grants.consume(grant);
    await rate.users.consume(user);
    await operators.consume('acme');
    if (daily) {
      await daily.grants.consume(grant);
      await daily.users.consume(user);
    }
    if (tokens) {
      await tokens.grants.consume(grant, estimate);
      await tokens.users.consume(user, estimate);
      await slots.grants.consume(grant);
      await slots.users.consume(user);
    }
    return result;
  }

  function admitInParallel(user, agent, estimate) {
    const grant = `${user}:${agent}`;
    const steps = [rate.grants.consume(grant), rate.users.consume(user), operators.consume('acme')];
    if (daily) steps.push(daily.grants.consume(grant), daily.users.consume(user));
    if (tokens) {
      steps.push(tokens.grants.consume(grant, estimate), tokens.users.consume(user, estimate));
      steps.push(slots.grants.consume(grant), slots.users.consume(user));
    }
    return Promise.all(steps);
  }

  const correct = (limiter, key, extra) => (extra > 0 ? limiter.penalty(key, extra) : limiter.reward(key, -extra));

  async function settleInTurn(user, agent, extraTokens) {
    const grant = `${user}:${agent}`;
    await correct(tokens.grants, grant, extraTokens);
    await correct(tokens.users, user, extraTokens);
    await slots.grants.reward(grant);
    await slots.users.reward(user);
  }

  function settleInParallel(user, agent, extraTokens) {
    const grant = `${user}:${agent}`;
    return Promise.all([
      correct(tokens.grants, grant, extraTokens),
      correct(tokens.users, user, extraTokens),
      slots.grants.reward(grant),
      slots.users.reward(user),
    ]);
  }

  const [admit, settle] = url ? [admitInParallel, settleInParallel] : [admitInTurn, settleInTurn];

  async function admitAndSettle(user, agent, estimate, trueCost) {
    await admit(user, agent, estimate);
    await settle(user, agent, trueCost - estimate);
  }

  async function counted(user) {
    const pairs = Object.entries({ rate, daily, tokens, slots }).filter(([, pair]) => pair);
    const read = async ([name, { users }]) => [name, (await users.get(user))?.consumedPoints ?? 0];
    return Object.fromEntries(await Promise.all(pairs.map(read)));
  }

  return { admit, settle, call: tokens ? admitAndSettle : admit, counted };
}
