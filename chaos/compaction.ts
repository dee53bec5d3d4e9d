// Watches logs from outside while processes append to them and compact them.

import { isSnapshot } from '../src/counters/log/entries.ts';
import { idOf, type LogReader } from './logs.ts';
import { now, type Sighting } from './record.ts';

/** Reads each user's log over and over for `ms`, and gives every reading that differs from the one before. */
export async function watchLogs(logs: LogReader, users: readonly string[], ms: number): Promise<Sighting[]> {
  const sightings: Sighting[] = [];
  const latest = new Map<string, string>();
  for (const end = now() + ms; now() < end; ) {
    for (const user of users) {
      const entries = await logs.read(`user:${user}`);
      const text = entries.join('');
      if (text === (latest.get(user) ?? '')) continue;
      latest.set(user, text);
      const isCompacted = entries[0] !== undefined && isSnapshot(entries[0]);
      sightings.push({ user, size: text.length, isCompacted, ids: entries.map(idOf) });
    }
  }
  return sightings;
}

/**
 * Counts one log's compactions, and those that surely raced with an append.
 *
 * A snapshot takes the id of the last entry that its writer had seen. Say that one reading has the entries A B C, and the
 * next starts with a snapshot B. Then C was appended after the compacting process had read the log and before it wrote
 * the snapshot. That process has one request in flight at a time, so C came from another.
 */
export function compactionsIn(sightings: readonly Sighting[]): { all: number; raced: number } {
  const counts = { all: 0, raced: 0 };
  for (const [i, { isCompacted, ids }] of sightings.entries()) {
    const before = sightings[i - 1]?.ids;
    if (!isCompacted || before === undefined || before[0] === ids[0]) continue;
    counts.all++;
    if (before.slice(0, -1).includes(ids[0] as string)) counts.raced++;
  }
  return counts;
}
