import { type Controls, createControls } from './core/controls.ts';
import { Decider } from './core/decider.ts';
import { Streams } from './core/streams.ts';
import { planLastSeen, type Usage, usageOf } from './core/usage.ts';
import type { Counters } from './counters/counters.ts';
import { MemoryCounters } from './counters/memory.ts';
import { QuotaError } from './errors.ts';
import { type Caller, checkUser, type Grant, type User, userKey } from './policy/caller.ts';
import type { Cost } from './policy/cost.ts';
import { compilePolicy, type Policy, planOf } from './policy/policy.ts';
import type { PolicyInput } from './policy/schema.ts';
import type { Decision } from './quota/decision.ts';
import { memorySettings } from './settings/memory.ts';
import { HOUR_MS } from './settings/newcomers.ts';
import type { Settings } from './settings/settings.ts';
import type { Calls, Change } from './settings/store.ts';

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

export interface Quotas extends Controls {
  readonly policy: Policy;
  /** Whether a restart keeps users' settings. */
  readonly durable: boolean;
  /** Resolves once the counter store has been tried, and rejects if it is set up wrongly. Calls need not wait for it. */
  ready(): Promise<void>;
  /** Charges a call to all of its counters or to none. A refusal is a value; only a mistake in the arguments rejects. */
  charge(caller: Caller, options?: ChargeOptions): Promise<Decision>;
  /** With no `plan`, it is for the plan that the user's agents last called under. */
  usage(user: User): Promise<Usage>;
  /** Each agent's allowed and refused calls by the hour, oldest first. Hours with none are left out. */
  history(user: User, options?: { readonly hours?: number }): Promise<Map<string, Calls[]>>;
  /** Calls `end` once if the grant is paused, through any process. Call what it returns when the response is over. */
  onPause(grant: Grant, end: () => void): () => void;
  /** Lets calls under way finish, then closes both stores. */
  close(): Promise<void>;
}

export function createQuotas(options: QuotasOptions): Quotas {
  const policy = compilePolicy(options?.policy);
  const { now = Date.now, counters = new MemoryCounters(now), settings = memorySettings({ now }) } = options;
  const decider = new Decider(policy, counters, settings, now);
  const streams = new Streams(settings);
  let closing: Promise<void> | undefined;

  function checkOpen(): void {
    if (closing) throw new QuotaError('closed', 'these quotas have been closed');
  }

  function charge(caller: Caller, options?: ChargeOptions): Promise<Decision> {
    try {
      checkOpen();
      return Promise.resolve(decider.decide(caller, options?.cost === undefined ? 1 : options.cost));
    } catch (error) {
      return Promise.reject(error);
    }
  }

  async function save(user: User, change: Change): Promise<void> {
    checkOpen();
    if (counters.shared && options.settings === undefined) {
      throw new QuotaError(
        'settings-required',
        'counters are shared but settings are not, so this change would hold in one process only; ' +
          'pass `settings` to createQuotas (memorySettings() says that one process is meant)',
      );
    }
    await settings.change(user, change);
  }

  return {
    ...createControls(save),
    policy,
    durable: settings.durable,
    ready: () => counters.ready(),
    charge,
    async usage(user) {
      checkOpen();
      checkUser(user);
      const book = await settings.read(user);
      const plan = user.plan === undefined ? planLastSeen(policy, book) : planOf(policy, user.plan);
      return usageOf(plan, await counters.usage(userKey(user), plan.limits), book);
    },
    async history(user, { hours = 24 } = {}) {
      checkOpen();
      checkUser(user);
      return settings.history(user, (Math.floor(now() / HOUR_MS) - hours + 1) * HOUR_MS);
    },
    onPause: (grant, end) => streams.add(grant, end),
    close() {
      streams.close();
      closing ??= counters.close().finally(() => settings.close());
      return closing;
    },
  };
}
