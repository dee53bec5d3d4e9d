import { HOUR_MS } from '../../model/period.ts';
import { userKey } from '../../policy/caller.ts';
import type { Erasure } from '../../policy/erasure.ts';
import type { Account } from '../store.ts';
import {
  HISTORY_HOURS,
  periodOf,
  type RankedRow,
  type Ranking,
  type Selection,
  type Timeline,
  type UseStore,
} from './store.ts';
import { nobodyIn, type Subtotal, type SubtotalKey, SubtotalTable } from './subtotal.ts';
import {
  addTo,
  getOrInsert,
  IDS_BY,
  type Id,
  type Measures,
  mainIdOf,
  pickIds,
  rowKeyOf,
  searchedIdsOf,
  type UseIds,
} from './use.ts';

const CAPACITY = 2_000_000;

/** Use in this process's memory, where the subtotals that calls add to are all that there is. */
export class MemoryUse implements UseStore {
  readonly reportDays: number;
  readonly #now: () => number;
  readonly #capacity: number;
  readonly #table: SubtotalTable;
  #tidiedIn = 0;

  constructor(now: () => number, reportDays: number, capacity = CAPACITY) {
    this.reportDays = reportDays;
    this.#now = now;
    this.#capacity = capacity;
    this.#table = new SubtotalTable(capacity);
  }

  subtotalOf(key: SubtotalKey): Subtotal {
    if (!this.#table.has(key.hour)) this.#tidy();
    return this.#table.open(key);
  }

  async flush(): Promise<void> {}

  async rank(ranking: Ranking): Promise<RankedRow[]> {
    const { by, sortBy, search, limit } = ranking;
    const rows = new Map<string, RankedRow>();
    for (const [ids, subtotal] of this.#select(ranking)) {
      if (ids[mainIdOf(by)] === undefined) continue;
      if (search !== undefined && !searchedIdsOf(by).some((id) => contains(ids[id], search))) continue;
      const row = getOrInsert(rows, rowKeyOf(ids, by), () => ({ ids: pickIds(ids, IDS_BY[by]), measures: new Map() }));
      addSubtotal(row.measures, subtotal);
    }
    return [...rows.values()]
      .map((row) => ({ row, score: sortBy.reduce((sum, measure) => sum + (row.measures.get(measure) ?? 0), 0) }))
      .filter(({ score }) => score > 0)
      .sort((a, b) => b.score - a.score)
      .slice(0, limit)
      .map(({ row }) => row);
  }

  async timeline(selection: Selection): Promise<Timeline> {
    const timeline: Timeline = new Map();
    for (const [, subtotal] of this.#select(selection))
      addToTimeline(timeline, periodOf(subtotal.hour, selection.step), subtotal);
    return timeline;
  }

  async history(account: Account, firstHour: number, lastHour: number): Promise<Map<string, Timeline>> {
    const byAgent = new Map<string, Timeline>();
    const key = userKey(account);
    for (let hour = firstHour; hour <= lastHour; hour++) {
      for (const subtotal of this.#table.in(hour, key)) {
        if (subtotal.agent === undefined) continue;
        const timeline = getOrInsert(byAgent, subtotal.agent, (): Timeline => new Map());
        addToTimeline(timeline, hour, subtotal);
      }
    }
    return byAgent;
  }

  erase(erasure: Erasure): void {
    this.#table.erase(erasure);
  }

  *#select({ ids: wanted, step, first, last }: Selection): Generator<[UseIds, Subtotal]> {
    const names = Object.keys(wanted) as Id[];
    for (const hour of this.#table.hours) {
      if (periodOf(hour, step) < first || periodOf(hour, step) > last) continue;
      for (const subtotal of this.#table.in(hour)) {
        const { ids } = subtotal;
        if (names.every((name) => ids[name] === wanted[name])) yield [ids, subtotal];
      }
    }
  }

  /**
   * Once an hour, this drops expired use, and merges each old day into its first hour. If the table is over half full,
   * the oldest use loses its ids, to leave room for the newest.
   */
  #tidy(): void {
    const present = Math.floor(this.#now() / HOUR_MS);
    if (present === this.#tidiedIn) return;
    this.#tidiedIn = present;
    const table = this.#table;
    const move = (hour: number, keyOf: (subtotal: Subtotal) => SubtotalKey): void => {
      for (const subtotal of table.takeFrom(hour, Infinity)) table.open(keyOf(subtotal)).addAll(subtotal);
    };
    for (const hour of table.hours) {
      const day = periodOf(hour, 'day');
      if (day < periodOf(present, 'day') - this.reportDays) table.takeFrom(hour, Infinity);
      else if (table.size > this.#capacity / 2) move(hour, () => nobodyIn(hour));
      else if (hour % 24 !== 0 && hour < present - HISTORY_HOURS)
        move(hour, ({ account, agent, operator }) => ({ account, agent, operator, hour: day * 24 }));
    }
  }
}

function addSubtotal(measures: Measures, subtotal: Subtotal): void {
  for (const [measure, amount] of subtotal.measures()) addTo(measures, measure, amount);
}

function addToTimeline(timeline: Timeline, period: number, subtotal: Subtotal): void {
  const measures = getOrInsert(timeline, period, (): Measures => new Map());
  addSubtotal(measures, subtotal);
}

/** As in SQL, only A to Z match in either case. */
function contains(id: string | undefined, search: string): boolean {
  const folded = (text: string): string => text.replace(/[A-Z]+/g, (letters) => letters.toLowerCase());
  return id !== undefined && folded(id).includes(folded(search));
}
