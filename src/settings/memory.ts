import type { GrantSettings, Settings, UserSettings } from './settings.ts';

const NOTHING_SET: UserSettings = new Map();

/** Settings that hold in this process alone, and until it ends. */
export function memorySettings(): Settings {
  const users = new Map<string, Map<string, GrantSettings>>();
  return {
    read: (user) => users.get(user) ?? NOTHING_SET,
    async change(user, agent, change) {
      const grants = users.get(user) ?? new Map<string, GrantSettings>();
      users.set(user, grants.set(agent, { ...grants.get(agent), ...change }));
    },
    async close() {},
  };
}
