// The text of a log. It is a stored format, which every later release must read.
//
// An entry is an id, the store's time, a space, the format's number, and then a snapshot or lines of records. A record's
// fields are parted by tabs, and the holder is JSON, with `null` for the person:
//
//   s <snapshot>
//   c <holder> <units> <limits>                          a charge; with `r`, one that a shared limit has refused
//   l <holder> <least>,<waiting>,<expected> <limits>     a lease
//   u <holder> [[key, bucketMs, expiresAt, units]…] [closes, saves, sighting?]?
//
// A record with no <limits> has those of the record before it. A snapshot may have the log's version as its eighth item.

import { nextVersion } from '../../common/checkpoints.ts';
import { QuotaError } from '../../common/errors.ts';
import { type AppliedLimit, loadLimit, type StoredLimit, storeLimit } from '../../model/applied-limit.ts';
import type { Sighting } from '../../model/contention.ts';
import type { Holder, OwnerState, SavedHold } from '../../model/owner-state.ts';
import { applyRecord, type LogRecord } from '../../model/record.ts';
import { loadSnapshot, takeSnapshot } from '../../model/snapshot.ts';
import type { StoredUpdate } from '../../model/update.ts';
import { loadFormat1 } from '../../upgrade/redis-format-1.ts';
import { isLasting, touchesLastingUse } from './lasting-use.ts';
import { ID_LENGTH } from './log-store.ts';

const FORMAT = '2';

/** A snapshot has room for seven items of the model's. */
const VERSION_INDEX = 7;

/** The version of a log whose lasting use is all in a snapshot by an earlier release. */
export const UNKNOWN_VERSION = -1;

type Limits = readonly AppliedLimit[];

/** Both ways, a list of limits is converted once. A process sees few lists, until tenants' shares make more. */
const textsByLimits = new WeakMap<Limits, string>();
const limitsByText = new Map<string, Limits>();
const MOST_LISTS = 1000;
/** Comparing with the last text is quicker than finding a text in a map, which must first hash it. */
let lastText = '[]';
let lastLimits: Limits = [];

export function encodeRecords(records: readonly LogRecord[]): string {
  let text = FORMAT;
  let previous: Limits | undefined;
  for (const record of records) {
    if (text !== FORMAT) text += '\n';
    if (record.kind === 'update') {
      text += encodeUpdate(record.update);
      continue;
    }
    const holder = encodeHolder(record.holder);
    if (record.kind === 'charge') text += `${record.mayPass ? 'c' : 'r'}\t${holder}\t${record.units}`;
    else text += `l\t${holder}\t${record.request.least},${record.request.waiting},${record.request.expected}`;
    if (record.limits !== previous) text += `\t${encodeLimits(record.limits)}`;
    previous = record.limits;
  }
  return text;
}

/** A whole entry, which stands in for the entry `id` and all before it. */
export function snapshotEntry(id: string, state: OwnerState, version = 0): string {
  const snapshot: unknown[] = takeSnapshot(state);
  if (version > 0) snapshot[VERSION_INDEX] = version;
  return `${id}0 ${FORMAT}s\t${JSON.stringify(snapshot)}`;
}

export function isSnapshot(entry: string): boolean {
  return entry.startsWith(`0 ${FORMAT}s`, ID_LENGTH);
}

/**
 * Applies an entry to `state`. A snapshot is only ever the first entry of a log, so `state` must then be new. It gives the
 * log's version, which rises with each record that touches lasting use. See backups.ts.
 */
export function replay(state: OwnerState, entry: string, version = 0): number {
  const space = entry.indexOf(' ', ID_LENGTH);
  const format = entry[space + 1];
  const body = entry.slice(space + 2);
  if (format !== '1' && format !== FORMAT) throw unreadable();
  if (format === FORMAT && body[0] !== 's')
    return replayRecords(state, body, Number(entry.slice(ID_LENGTH, space)), version);
  const snapshot = format === FORMAT ? JSON.parse(body.slice(2)) : undefined;
  if (snapshot) loadSnapshot(state, snapshot);
  else loadFormat1(state, body);
  return snapshot?.[VERSION_INDEX] ?? (state.keys.some(isLasting) ? UNKNOWN_VERSION : 0);
}

function replayRecords(state: OwnerState, body: string, at: number, versionBefore: number): number {
  let version = versionBefore;
  let limits: Limits = [];
  for (let start = 0; start < body.length; ) {
    // Fields are found by position, so that a replay does not allocate an array of them for every line.
    const end = indexOrEnd(body, '\n', start, body.length);
    const holderEnd = body.indexOf('\t', start + 2);
    const figuresEnd = indexOrEnd(body, '\t', holderEnd + 1, end);
    const kind = body[start];
    const holder: Holder = JSON.parse(body.slice(start + 2, holderEnd)) ?? undefined;
    const figures = body.slice(holderEnd + 1, figuresEnd);
    const rest = figuresEnd < end ? body.slice(figuresEnd + 1, end) : undefined;
    if (kind !== 'u' && rest !== undefined) limits = decodeLimits(rest);
    const record = decodeRecord(kind, holder, figures, rest, limits);
    applyRecord(state, record, at);
    if (touchesLastingUse(record)) version = nextVersion(version, at);
    start = end + 1;
  }
  return version;
}

function indexOrEnd(text: string, separator: string, from: number, end: number): number {
  const index = text.indexOf(separator, from);
  return index < 0 || index > end ? end : index;
}

function decodeRecord(
  kind: string | undefined,
  holder: Holder,
  figures: string,
  rest: string | undefined,
  limits: Limits,
): LogRecord {
  if (kind === 'u') return { kind: 'update', update: decodeUpdate(holder, figures, rest) };
  if (kind !== 'c' && kind !== 'r' && kind !== 'l') throw unreadable();
  const numbers = decodeNumbers(figures);
  if (kind !== 'l') return { kind: 'charge', holder, limits, units: numbers, mayPass: kind === 'c' };
  const [least, waiting, expected] = numbers as [number, number, number];
  return { kind: 'lease', holder, limits: limits as [AppliedLimit], request: { least, waiting, expected } };
}

function encodeHolder(holder: Holder): string {
  return holder === undefined ? 'null' : JSON.stringify(holder);
}

/** Whole numbers with commas between. For so short a text, `JSON.parse` takes several times as long. */
function decodeNumbers(text: string): number[] {
  const numbers: number[] = [];
  for (let start = 0, end = 0; start < text.length; start = end + 1) {
    end = indexOrEnd(text, ',', start, text.length);
    numbers.push(Number(text.slice(start, end)));
  }
  return numbers;
}

function encodeLimits(limits: Limits): string {
  let text = textsByLimits.get(limits);
  if (text === undefined) {
    text = JSON.stringify(limits.map(storeLimit));
    textsByLimits.set(limits, text);
  }
  return text;
}

function decodeLimits(text: string): Limits {
  if (text === lastText) return lastLimits;
  let limits = limitsByText.get(text);
  if (limits === undefined) {
    if (limitsByText.size >= MOST_LISTS) limitsByText.clear();
    limits = (JSON.parse(text) as StoredLimit[]).map(loadLimit);
    // Not `text` itself, which is a slice that would keep a whole reply in memory.
    limitsByText.set(encodeLimits(limits), limits);
  }
  [lastText, lastLimits] = [encodeLimits(limits), limits];
  return limits;
}

/** A limit's key has no character that JSON escapes. */
function encodeUpdate({ holder, changes, closes, saves, sighting }: StoredUpdate): string {
  let list = '';
  for (const { limit, expiresAt, units } of changes) {
    list += `${list && ','}["${limit.key}",${limit.bucketMs},${expiresAt},${units}]`;
  }
  const text = `u\t${encodeHolder(holder)}\t[${list}]`;
  if (sighting !== undefined) return `${text}\t${JSON.stringify([closes, saves, sighting])}`;
  return closes === undefined && saves === undefined ? text : `${text}\t${JSON.stringify([closes, saves])}`;
}

function decodeUpdate(holder: Holder, list: string, rest: string | undefined): StoredUpdate {
  const changes = (JSON.parse(list) as [string, number, number, number][]).map(([key, bucketMs, expiresAt, units]) => {
    return { limit: { key, bucketMs }, expiresAt, units };
  });
  if (rest === undefined) return { holder, changes };
  const [closes, saves, sighting] = JSON.parse(rest) as [string | null, SavedHold | null, Sighting?];
  return { holder, changes, closes: closes ?? undefined, saves: saves ?? undefined, sighting };
}

function unreadable(): QuotaError {
  return new QuotaError(
    'store-misconfigured',
    'these counters were written by a newer grantquota; upgrade this process',
  );
}
