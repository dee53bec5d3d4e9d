// Who gets through beside a runaway, at 100 a minute for a user, half of it for each agent, and 1,000 for the operator.

import { rateLimit } from 'express-rate-limit';
import { createQuotas } from 'grantquota';
import { RateLimiterMemory } from 'rate-limiter-flexible';

const LIMITS = { grant: 50, user: 100, operator: 1000 };
const keysOf = ({ user, agent }) => (agent ? { grant: `${user}:${agent}`, user, operator: 'acme' } : { user });

/** A peer's best use: three limiters, narrowest first, and a later one is not charged once an earlier one refuses. */
function inTurn(limiterFor) {
  const limiters = Object.fromEntries(Object.entries(LIMITS).map(([scope, limit]) => [scope, limiterFor(limit)]));
  return async (caller) => {
    for (const [scope, key] of Object.entries(keysOf(caller))) if (!(await limiters[scope](key))) return false;
    return true;
  };
}

const CONTENDERS = {
  grantquota() {
    const operators = { acme: { limits: [{ limit: LIMITS.operator, per: '1m' }] } };
    const quotas = createQuotas({ policy: { user: [{ limit: LIMITS.user, per: '1m' }], operators } });
    return async ({ user, agent }) =>
      (await quotas.charge(agent ? { user, agent, operator: 'acme' } : { user, person: true })).allowed;
  },
  'rate-limiter-flexible': () =>
    inTurn((points) => {
      const limiter = new RateLimiterMemory({ points, duration: 60 });
      return (key) =>
        limiter.consume(key).then(
          () => true,
          () => false,
        );
    }),
  'express-rate-limit': () =>
    inTurn((limit) => {
      const handler = (request) => request.done(false);
      const middleware = rateLimit({
        limit,
        windowMs: 60_000,
        keyGenerator: ({ key }) => key,
        handler,
        legacyHeaders: false,
        validate: false,
      });
      return (key) => new Promise((done) => middleware({ key, done }, {}, (error) => done(!error)));
    }),
};

const [person, agent] = [{ user: 'u' }, (id, user = 'u') => ({ user, agent: id })];
const times = (count, caller) => Array(count).fill(caller);
const twoLoop = Array.from({ length: 400 }, (_, call) => agent(call % 2 ? 'a' : 'b'));

const CASES = [
  ['One agent retries 2,000 times; the person sends 20', times(2000, agent('a')), times(20, person)],
  ['The same; another user of that operator sends 10', times(2000, agent('a')), times(10, agent('a', 'other'))],
  ['Two agents loop; the person sends 20', twoLoop, times(20, person)],
  ['Two agents loop; a third sends 2', twoLoop, times(2, agent('c'))],
  [
    'An agent registers 500 ids; the person sends 20',
    Array.from({ length: 500 }, (_, id) => agent(`id-${id}`)),
    times(20, person),
  ],
];

export async function runaways() {
  console.log(`\nCalls that pass beside a runaway (${Object.keys(CONTENDERS).join(', ')})`);
  for (const [title, noise, calls] of CASES) {
    const passed = [];
    for (const create of Object.values(CONTENDERS)) {
      const allows = create();
      for (const caller of noise) await allows(caller);
      let count = 0;
      for (const caller of calls) if (await allows(caller)) count++;
      passed.push(String(count).padStart(6));
    }
    console.log(`  ${title.padEnd(52)}${passed.join('')}`);
  }
}
