import { ALL_AGENTS, type OwnerState } from '../model/owner-state.ts';

/**
 * Reads an owner's counters as version 0.1 kept them in Redis: a hash, which the script copies into a new log's first
 * entry as `<field> <value> <field> <value> …` in hexadecimal.
 *
 * A field is `p <limit>` for the person, `a <limit>` for all agents, or `g <limit> <agent>`. A value is little-endian
 * doubles: the total, the time until which it is starved, the oldest expiry, and then `expiresAt, units`, newest first.
 */
export function loadFormat1(state: OwnerState, text: string): void {
  const items = text.split(' ').map((hex) => Buffer.from(hex, 'hex'));
  for (let i = 0; i < items.length; i += 2) {
    const [, kind, key, agent] = /^(\w) (\S+) ?(.*)$/s.exec(String(items[i])) as string[];
    const value = items[i + 1] as Buffer;
    const pool = state.openPool(key as string);
    const row = state.openRow(kind === 'p' ? undefined : kind === 'a' ? ALL_AGENTS : agent, 0);
    const entries: number[] = [];
    for (let at = value.length - 16; at >= 24; at -= 16)
      entries.push(value.readDoubleLE(at), value.readDoubleLE(at + 8));
    state.setEntries(pool, row, entries);
    const starvedUntil = value.readDoubleLE(8);
    if (starvedUntil > 0) state.setStarvedUntil(pool, row, starvedUntil);
  }
}
