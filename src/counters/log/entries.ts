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
// An update of credit has one change, of no units, with `{ terms }` or `{ restores }` as its fifth item.
// A record with no <limits> has those of the record before it. A snapshot may have the log's version as its eighth item.
// A later format keeps the id, the time and the space, so that its entries can be told from garbage.

import { nextVersion } from '../../common/checkpoints.ts';
import { QuotaError } from '../../common/errors.ts';
import { type AppliedLimit, loadLimit, type StoredLimit, storeLimit } from '../../model/applied-limit.ts';
import type { Sighting } from '../../model/contention.ts';
import { areTerms, isCredit } from '../../model/credit.ts';
import type { Holder, OwnerState, SavedHold } from '../../model/owner-state.ts';
import { applyRecord, type LogRecord } from '../../model/record.ts';
import { loadSnapshot, parseSnapshot, takeSnapshot } from '../../model/snapshot.ts';
import type { StoredUpdate } from '../../model/update.ts';
import { loadFormat1 } from '../../upgrade/redis-format-1.ts';
import { isLasting, touchesLastingUse } from './lasting-use.ts';
import { ID_LENGTH } from './log-store.ts';

const FORMAT = '2';

const HEAD = new RegExp(String.raw`^[\w-]{${ID_LENGTH}}\d+ [12].`);
/** A higher format, or in this format a kind of record that is not known here. */
const NEWER = new RegExp(String.raw`^[\w-]{${ID_LENGTH}}\d+ (?:[3-9]|2(?:[^]*\n)?(?![crlus])[a-z]\t(?:null|".*")\t)`);

const VERSION_INDEX = 7;

/** The version of a log whose lasting use is all in a snapshot by an earlier release. */
export const UNKNOWN_VERSION = -1;

type Limits = readonly AppliedLimit[];

/** Both ways, a list of limits is converted once. A process sees few lists, until tenants' shares make more. */
const textsByLimits = new WeakMap<Limits, string>();
const limitsByText = new Map<string, Limits>();
const MAX_LISTS = 1000;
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

/** Throws if a later release wrote this entry. It is not damaged, however little of it can be read. */
export function checkNotNewer(entry: string): void {
  if (!NEWER.test(entry)) return;
  throw new QuotaError(
    'store-misconfigured',
    'these counters were written by a newer grantquota; upgrade this process',
  );
}

/**
 * Applies an entry to `state`. A snapshot is only ever the first entry of a log, so `state` must then be new. It gives the
 * log's version, which rises with each record that touches lasting use. See backups.ts.
 *
 * It throws at the first record that cannot be read, having applied those before it.
 */
export function replay(state: OwnerState, entry: string, version = 0): number {
  if (!HEAD.test(entry)) reject(entry);
  const space = entry.indexOf(' ', ID_LENGTH);
  const format = entry[space + 1];
  const body = entry.slice(space + 2);
  if (format === FORMAT && body[0] !== 's')
    return replayRecords(state, body, Number(entry.slice(ID_LENGTH, space)), version) ?? reject(entry);
  const snapshot = format === FORMAT ? parseSnapshot(body.slice(2)) : undefined;
  const stored = (snapshot as unknown[] | undefined)?.[VERSION_INDEX];
  if (snapshot) loadSnapshot(state, snapshot);
  else loadFormat1(state, body);
  if (typeof stored === 'number') return stored;
  return state.keys.some(isLasting) ? UNKNOWN_VERSION : 0;
}

function reject(entry: string): never {
  checkNotNewer(entry);
  throw new SyntaxError('this is not an entry of a log');
}

/** Gives the version, or nothing if a record has the wrong shape. */
function replayRecords(state: OwnerState, body: string, at: number, versionBefore: number): number | undefined {
  let version = versionBefore;
  let limits: Limits | undefined;
  for (let start = 0; start < body.length; ) {
    // Fields are found by position, so that a replay does not allocate an array of them for every line.
    const end = indexOrEnd(body, '\n', start, body.length);
    const holderEnd = body.indexOf('\t', start + 2);
    const figuresEnd = indexOrEnd(body, '\t', holderEnd + 1, end);
    const kind = body[start];
    const holder: Holder = JSON.parse(body.slice(start + 2, holderEnd)) ?? undefined;
    const figures = body.slice(holderEnd + 1, figuresEnd);
    const rest = figuresEnd < end ? body.slice(figuresEnd + 1, end) : undefined;
    if (rest !== undefined && (kind === 'c' || kind === 'r' || kind === 'l')) limits = decodeLimits(rest);
    const record = decodeRecord(kind, holder, figures, rest, limits);
    if (record === undefined || (holder !== undefined && typeof holder !== 'string')) return undefined;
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
  limits: Limits | undefined,
): LogRecord | undefined {
  if (kind === 'u') {
    const update = decodeUpdate(holder, figures, rest);
    return isWhole(update) ? { kind: 'update', update } : undefined;
  }
  if (limits === undefined || (kind !== 'c' && kind !== 'r' && kind !== 'l')) return undefined;
  const numbers = decodeNumbers(figures);
  if (numbers.length < (kind === 'l' ? 3 : limits.length) || numbers.some(Number.isNaN)) return undefined;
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

function decodeLimits(text: string): Limits | undefined {
  if (text === lastText) return lastLimits;
  let limits = limitsByText.get(text);
  if (limits === undefined) {
    if (limitsByText.size >= MAX_LISTS) limitsByText.clear();
    const stored: StoredLimit[] = JSON.parse(text);
    if (!stored.every((limit) => isKeyAndNumbers(limit, 5))) return undefined;
    limits = stored.map(loadLimit);
    // Not `text` itself, which is a slice that would keep a whole reply in memory.
    limitsByText.set(encodeLimits(limits), limits);
  }
  [lastText, lastLimits] = [encodeLimits(limits), limits];
  return limits;
}

/** A limit's key has no character that JSON escapes. */
function encodeUpdate({ holder, changes, closes, saves, sighting, terms, restores }: StoredUpdate): string {
  if (terms || restores) return `u\tnull\t${JSON.stringify([['credit', 1, 0, 0, { terms, restores }]])}`;
  let list = '';
  for (const { limit, expiresAt, units } of changes) {
    list += `${list && ','}["${limit.key}",${limit.bucketMs},${expiresAt},${units}]`;
  }
  const text = `u\t${encodeHolder(holder)}\t[${list}]`;
  if (sighting !== undefined) return `${text}\t${JSON.stringify([closes, saves, sighting])}`;
  return closes === undefined && saves === undefined ? text : `${text}\t${JSON.stringify([closes, saves])}`;
}

function decodeUpdate(holder: Holder, list: string, rest: string | undefined): StoredUpdate {
  const stored: [string, number, number, number, Pick<StoredUpdate, 'terms' | 'restores'>?][] = JSON.parse(list);
  const credit = stored[0]?.[4];
  if (credit !== undefined) return { holder, changes: [], terms: credit.terms, restores: credit.restores };
  const changes = stored.map(([key, bucketMs, expiresAt, units]) => {
    return { limit: { key, bucketMs }, expiresAt, units };
  });
  if (rest === undefined) return { holder, changes };
  const [closes, saves, sighting] = JSON.parse(rest) as [string | null, SavedHold | null, Sighting?];
  return { holder, changes, closes: closes ?? undefined, saves: saves ?? undefined, sighting };
}

function isWhole({ changes, closes, saves, sighting, terms, restores }: StoredUpdate): boolean {
  for (const { limit, expiresAt, units } of changes) {
    if (
      typeof limit.key !== 'string' ||
      !(limit.bucketMs > 0) ||
      !Number.isFinite(expiresAt) ||
      !Number.isFinite(units)
    )
      return false;
  }
  return (
    (closes === undefined || typeof closes === 'string') &&
    (saves === undefined || (typeof saves.data === 'string' && isKeyAndNumbers([saves.id, saves.keepUntil], 1))) &&
    (sighting === undefined || isKeyAndNumbers(sighting, 3)) &&
    (terms === undefined || areTerms(terms)) &&
    (restores === undefined || isCredit(restores))
  );
}

function isKeyAndNumbers([key, ...numbers]: readonly unknown[], least: number): boolean {
  return typeof key === 'string' && numbers.length >= least && numbers.every(Number.isFinite);
}
