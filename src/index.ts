export { type ErrorCode, QuotaError } from './common/errors.ts';
export type { Counters } from './counters/counters.ts';
export { type MemoryCountersOptions, memoryCounters } from './counters/memory/memory-counters.ts';
export type { Demand, DemandQuery, LimitDemand, SizeOutcome } from './history/demand/types.ts';
export type {
  ActiveLoop,
  Approval,
  EventOptions,
  Loop,
  LoopFilter,
  Threshold,
  UsageEvent,
  WebhookAttempt,
} from './history/events/types.ts';
export { type ExportFormat, exportReport } from './history/reports/export.ts';
export type * from './history/reports/types.ts';
export type { WebhookOptions } from './history/webhooks/schema.ts';
export type { Allowed, Decision, Held, Reading, Reason, Refused, SharedReading, Violation } from './model/decision.ts';
export type { Limit, Period, Scope } from './model/limit.ts';
export type { Adjustment, AuditEntry, Block, Override, TopUp } from './policy/adjustment.ts';
export type { AgentKey } from './policy/agent-key.ts';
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
export type {
  AdjustmentFilter,
  AuditFilter,
  CancelledTopUp,
  MadeTopUp,
  OverrideTerms,
  TopUpOptions,
} from './quotas/adjustments/controls.ts';
export type { ChangeOptions } from './quotas/controls.ts';
export { createQuotas } from './quotas/create-quotas.ts';
export type { KeyOptions, NewKey } from './quotas/keys.ts';
export type { PoolUsage } from './quotas/pools.ts';
export type { ChargeOptions, QuotaEvents, Quotas, QuotasOptions } from './quotas/quotas.ts';
export type { GrantRefusal, RefusingLimit, Remedy } from './quotas/refusals.ts';
export type { GrantUsage, LimitUsage, Usage } from './quotas/usage.ts';
export type { LastRefusal } from './settings/rows.ts';
export { memorySettings, type Settings } from './users/settings.ts';
