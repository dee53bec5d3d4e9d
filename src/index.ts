export { type ErrorCode, QuotaError } from './common/errors.ts';
export type { Counters } from './counters/counters.ts';
export { type MemoryCountersOptions, memoryCounters } from './counters/memory/memory-counters.ts';
export type { AdjustmentFilter, AuditFilter, OverrideTerms, TopUpOptions } from './engine/adjustments/controls.ts';
export type { ChangeOptions } from './engine/controls.ts';
export { createQuotas } from './engine/create-quotas.ts';
export type { Demand, DemandQuery, LimitDemand, SizeOutcome } from './engine/demand/types.ts';
export type {
  ActiveLoop,
  Approval,
  EventOptions,
  Loop,
  LoopFilter,
  Threshold,
  WebhookAttempt,
} from './engine/events/types.ts';
export type { PoolUsage } from './engine/pools/types.ts';
export type { ChargeOptions, QuotaEvents, Quotas, QuotasOptions } from './engine/quotas.ts';
export { type ExportFormat, exportReport } from './engine/reports/export.ts';
export type * from './engine/reports/types.ts';
export type { GrantUsage, LimitUsage, Usage } from './engine/usage.ts';
export type { WebhookOptions } from './engine/webhooks/schema.ts';
export type { Allowed, Decision, Held, Reading, Reason, Refused, SharedReading, Violation } from './model/decision.ts';
export type { Limit, Period, Scope } from './model/limit.ts';
export type { Adjustment, AuditEntry, Block, Override, TopUp } from './policy/adjustment.ts';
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
export type { BlockTarget, Target } from './policy/target.ts';
export { memorySettings } from './settings/memory.ts';
export type { Settings } from './settings/settings.ts';
