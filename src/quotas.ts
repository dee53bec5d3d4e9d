import { NO_CLAIMS, operatorClaims, userClaims } from './core/claims.ts';
import { decisionOf, refusal } from './core/decide.ts';
import { type Usage, usageOf } from './core/usage.ts';
import type { Charge, Counters } from './counters/counters.ts';
import { MemoryCounters } from './counters/memory.ts';
import { QuotaError } from './errors.ts';
import { type Caller, checkCaller, checkGrant, checkUser, type Grant, type User, userKey } from './policy/caller.ts';
import { type Cost, checkCost } from './policy/cost.ts';
import { parseOrThrow } from './policy/faults.ts';
import { compilePolicy, operatorOf, type Policy, planOf } from './policy/policy.ts';
import type { PolicyInput } from './policy/schema.ts';
import { percentSchema } from './policy/values.ts';
import type { Decision } from './quota/decision.ts';
import { memorySettings } from './settings/memory.ts';
import type { GrantSettings, Settings } from './settings/settings.ts';

export interface QuotasOptions {
  readonly policy: PolicyInput;
  /** Default: process memory. */
  readonly counters?: Counters | undefined;
  /** Default: process memory. With shared counters there is no default, and no setting can change until it is named. */
  readonly settings?: Settings | undefined;
  /** The clock of the memory counters, in Unix milliseconds. */
  readonly now?: (() => number) | undefined;
}

export interface ChargeOptions {
  /** Default: one request. */
  readonly cost?: Cost | undefined;
}

export interface Quotas {
  readonly policy: Policy;
  /** Resolves once the counter store has been tried, and rejects if it is set up wrongly. Calls need not wait for it. */
  ready(): Promise<void>;
  /** Charges a call to all of its counters or to none. A refusal is a value; only a mistake in the arguments rejects. */
  charge(caller: Caller, options?: ChargeOptions): Promise<Decision>;
  /** Sets the most of the user's quota that this agent may use, such as `'25%'`. */
  setShare(grant: Grant, share: string): Promise<void>;
  pause(grant: Grant): Promise<void>;
  resume(grant: Grant): Promise<void>;
  usage(user: User): Promise<Usage>;
  /** Lets calls under way finish, then closes both stores. */
  close(): Promise<void>;
}

export function createQuotas(options: QuotasOptions): Quotas {
  const policy = compilePolicy(options?.policy);
  const counters = options.counters ?? new MemoryCounters(options.now);
  const settings = options.settings ?? memorySettings();
  let closing: Promise<void> | undefined;

  function checkOpen(): void {
    if (closing) throw new QuotaError('closed', 'these quotas have been closed');
  }

  async function charge(caller: Caller, { cost = 1 }: ChargeOptions = {}): Promise<Decision> {
    checkOpen();
    checkCaller(caller);
    checkCost(cost, policy.units);
    const plan = planOf(policy, caller.plan);
    const user = userKey(caller);

    let call: Charge;
    if (caller.person === true) {
      call = { user, holder: undefined, claims: userClaims(plan, 'person', cost), shared: NO_CLAIMS };
    } else {
      const reading = settings.read(user);
      const set = (reading instanceof Promise ? await reading : reading).get(caller.agent);
      if (set?.paused || set?.share === 0) return refusal('paused', 'grant');
      const share = set?.share ?? plan.agentShare;
      if (share === 0) return refusal('pending', 'grant');
      const shared = operatorClaims(operatorOf(policy, caller), cost);
      call = { user, holder: caller.agent, claims: userClaims(plan, share, cost), shared };
    }
    // Awaiting a plain value would cost about as much as a whole decision in memory.
    const verdict = counters.charge(call);
    return decisionOf(verdict instanceof Promise ? await verdict : verdict, call.claims);
  }

  async function change(grant: Grant, to: GrantSettings): Promise<void> {
    checkOpen();
    checkGrant(grant);
    if (counters.shared && options.settings === undefined) {
      throw new QuotaError(
        'settings-required',
        'counters are shared but settings are not, so this change would hold in one process only; ' +
          'pass `settings` to createQuotas (memorySettings() says that one process is meant)',
      );
    }
    await settings.change(userKey(grant), grant.agent, to);
  }

  return {
    policy,
    ready: () => counters.ready(),
    charge,
    setShare: async (grant, share) =>
      change(grant, { share: parseOrThrow(percentSchema, share, 'share', 'invalid-share') }),
    pause: (grant) => change(grant, { paused: true }),
    resume: (grant) => change(grant, { paused: false }),
    async usage(user) {
      checkOpen();
      checkUser(user);
      const plan = planOf(policy, user.plan);
      const key = userKey(user);
      const [pools, set] = await Promise.all([counters.usage(key, plan.limits), settings.read(key)]);
      return usageOf(plan, pools, set);
    },
    close() {
      closing ??= counters.close().finally(() => settings.close());
      return closing;
    },
  };
}
