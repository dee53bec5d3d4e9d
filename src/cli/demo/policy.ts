import type { WrittenLimits } from '../../policy/adjustment.ts';
import type { PolicyInput } from '../../policy/schema.ts';

export const CALLS_A_MINUTE = 300;
export const DOLLARS_A_DAY = 80;

/** The made-up customers. `offset` is their working day's hours ahead of UTC. */
export const TENANTS = [
  {
    tenant: 'brightwater',
    offset: 1,
    users: 'grace liam noor oskar priya quinn rosa sven tomas uma vera wim xena yusuf',
  },
  { tenant: 'foxglove', offset: -5, users: 'mateo bea carlos dana eli farah gus hana ivan june kofi lena' },
  { tenant: 'kestrel-labs', offset: 8, users: 'mei arjun chen daria emre fumiko goro hye-jin isha jun' },
].map(({ users, ...rest }) => ({ ...rest, users: users.split(' ') }));

/** The made-up agents, with the calls that each makes for a heavy user in a busy hour. */
export const AGENTS = [
  { agent: 'code-reviewer', operator: 'orbit', calls: 1050, tokensPerCall: 360, microusdPerToken: 5 },
  { agent: 'inbox-sorter', operator: 'lumen', calls: 2400, tokensPerCall: 70, microusdPerToken: 1 },
  { agent: 'researcher', operator: 'orbit', calls: 450, tokensPerCall: 720, microusdPerToken: 6 },
  { agent: 'meeting-notes', operator: 'lumen', calls: 675, tokensPerCall: 280, microusdPerToken: 3 },
  { agent: 'home-script', operator: null, calls: 1350, tokensPerCall: 40, microusdPerToken: 2 },
];

function userLimits(times: number): WrittenLimits {
  return [
    { limit: CALLS_A_MINUTE * times, per: '1m' },
    { limit: 2_000_000 * times, unit: 'tokens', per: '1h' },
    { limit: `$${DOLLARS_A_DAY * times}`, resets: 'daily' },
  ];
}

export const POLICY: PolicyInput = {
  user: [...userLimits(1), { limit: 200_000, unit: 'tokens', per: '1h', shadow: true }],
  agentShare: '50%',
  reserve: '20%',
  plans: { pro: { user: userLimits(4) } },
  operators: {
    orbit: { displayName: 'Orbit', limits: [{ limit: 3_500_000, unit: 'tokens', per: '1h' }] },
    lumen: { displayName: 'Lumen', limits: [{ limit: 1_500_000, unit: 'tokens', per: '1h' }] },
  },
  tenant: { limits: [{ limit: 3_000_000, unit: 'tokens', per: '1h' }] },
};
