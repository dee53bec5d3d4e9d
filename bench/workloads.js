// Every workload has the operator's rate, and these limits for each user and each grant:
//
//   rate     one rolling limit
//   daily    that, and a daily budget
//   metered  that, a monthly budget of tokens and a concurrency limit. A call holds an estimate, and then settles.

export const WORKLOADS = ['rate', 'daily', 'metered'];

export const AGENTS = ['agent-a', 'agent-b', 'agent-c'];

/** Too high to be reached. A grant may use half of each of its user's limits. */
export const LIMITS = { rate: 1e8, daily: 1e9, tokens: 1e12, slots: 1000, operator: 1e9 };

/** The tokens that the nth call expects to use, and those that it does use, which may be more or fewer. */
export const estimateOf = (n) => 500 + ((n * 37) % 1009);
export const trueCostOf = (n) => 100 + ((n * 101) % 1499);

/** Each limit of the user's is named as in `LIMITS`. */
export function policyOf({ workload = 'rate', windowS = 60, limits = LIMITS }) {
  const per = `${windowS}s`;
  const more = {
    rate: [],
    daily: [{ name: 'daily', limit: limits.daily, resets: 'daily' }],
    metered: [
      { name: 'tokens', limit: limits.tokens, unit: 'tokens', resets: 'monthly' },
      { name: 'slots', concurrent: limits.slots },
    ],
  };
  return {
    user: [{ name: 'rate', limit: limits.rate, per }, ...more[workload]],
    operators: { acme: { clients: AGENTS, limits: [{ limit: limits.operator, per }] } },
  };
}

/** What each of a workload's counters must hold after so many calls, of so many tokens in all, have been settled. */
export function expectedCounts(workload, calls, tokens) {
  return { rate: calls, ...{ rate: {}, daily: { daily: calls }, metered: { tokens, slots: 0 } }[workload] };
}

/** What `quotas.usage` says, in the same form. */
export const countsOf = (usage) => Object.fromEntries(usage.limits.map(({ name, used }) => [name, used]));
