export type { Loop } from './core/loops.ts';
export type { GrantUsage, LimitUsage, Usage } from './core/usage.ts';
export type { Counters } from './counters/counters.ts';
export { type ErrorCode, QuotaError } from './errors.ts';
export type {
  AgentCaller,
  AnonymousCaller,
  Caller,
  Grant,
  MachineCaller,
  PersonCaller,
  User,
} from './policy/caller.ts';
export type { Cost } from './policy/cost.ts';
export type { PolicyInput } from './policy/schema.ts';
export type { Allowed, Decision, Held, Reading, Reason, Refused, Violation } from './quota/decision.ts';
export type { Limit, Period, Scope } from './quota/limit.ts';
export { type ChargeOptions, createQuotas, type QuotaEvents, type Quotas, type QuotasOptions } from './quotas.ts';
export { memorySettings } from './settings/memory.ts';
export type { Settings } from './settings/settings.ts';
