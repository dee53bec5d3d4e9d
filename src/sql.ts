export { type EmbeddedCountersOptions, embeddedCounters } from './counters/embedded/embedded-counters.ts';
export type { Checkpoint, Checkpoints } from './settings/checkpoints.ts';
export { type SqlSettings, type SqlSettingsOptions, sqlSettings } from './settings/sql/index.ts';
