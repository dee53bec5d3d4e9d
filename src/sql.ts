export type { Checkpoint, Checkpoints } from './common/checkpoints.ts';
export { type EmbeddedCountersOptions, embeddedCounters } from './counters/memory/embedded-counters.ts';
export { type PostgresCountersOptions, postgresCounters } from './counters/postgres/index.ts';
export { type SqlSettings, type SqlSettingsOptions, sqlSettings } from './settings/sql/index.ts';
