import { getOrInsert } from '../../common/get-or-insert.ts';
import { SweptMap } from '../../common/swept-map.ts';
import { compareText, firstPassing, sortedIndex } from '../../model/bisect.ts';
import { DAY_MS } from '../../model/period.ts';
import type { Account } from '../rows.ts';
import {
  firstHourlyAt,
  periodOf,
  type RankedRow,
  type Ranking,
  type Selection,
  type Step,
  type Timeline,
  type TimeRange,
  type UseRow,
  type UseStore,
} from './store.ts';
import {
  addTo,
  erasedIds,
  IDS_BY,
  type Id,
  type Measures,
  mainIdOf,
  pickIds,
  rowKeyOf,
  searchedIdsOf,
  type UseIds,
} from './use.ts';

/** One measure of one caller's use. */
interface Series extends UseIds {
  readonly measure: string;
  /** `hour, amount, hour, amount, …`, oldest first. A day before the last `HOURLY_DAYS` is all in its first hour. */
  points: number[];
}

/** No user has the empty id. */
const NOBODY = '';

/** Use in this process's memory: 16 bytes for each hour in which a caller has used something. */
export class MemoryUse implements UseStore {
  readonly #reportDays: number;
  readonly #now: () => number;
  /** Each user's series, sorted by `compare`, since a user may have thousands of agents. */
  readonly #byUser = new SweptMap<Series[]>((series) => this.#prune(series) === 0);

  constructor(now: () => number, reportDays: number) {
    this.#reportDays = reportDays;
    this.#now = now;
  }

  add(rows: readonly UseRow[]): void {
    for (const { ids, hour, amounts } of rows) {
      const { tenant, user, agent, operator } = ids;
      for (const [measure, amount] of amounts) {
        const added = { tenant, user, agent, operator, measure, points: [hour, amount] };
        const all = this.#byUser.get(user ?? NOBODY) ?? this.#byUser.set(user ?? NOBODY, [{ ...added, points: [] }]);
        const index = sortedIndex(all, added, compare);
        const found = all[index];
        if (found !== undefined && compare(found, added) === 0) addPoint(found, hour, amount);
        else all.splice(index, 0, added);
      }
    }
  }

  async firstDay(): Promise<number> {
    return this.#firstDay();
  }

  async hasHours(): Promise<boolean> {
    return true;
  }

  /** This process writes all that it has before it reads, and there is no other. */
  async unwritten(): Promise<TimeRange[]> {
    return [];
  }

  async rank(ranking: Ranking): Promise<RankedRow[]> {
    const { by, sortBy, search, limit } = ranking;
    const rows = new Map<string, RankedRow>();
    for (const series of this.#select(ranking.ids)) {
      if (series[mainIdOf(by)] === undefined) continue;
      if (search !== undefined && !searchedIdsOf(by).some((id) => contains(series[id], search))) continue;
      const create = (): RankedRow => ({ ids: pickIds(series, IDS_BY[by]), measures: new Map() });
      const { measures } = getOrInsert(rows, rowKeyOf(series, by), create);
      forEachPoint(series, ranking, (_, amount) => addTo(measures, series.measure, amount));
    }
    return [...rows.values()]
      .map((row) => ({ row, score: sortBy.reduce((sum, measure) => sum + (row.measures.get(measure) ?? 0), 0) }))
      .filter(({ score }) => score > 0)
      .sort((a, b) => b.score - a.score)
      .slice(0, limit)
      .map(({ row }) => row);
  }

  async timeline(selection: Selection, step: Step): Promise<Timeline> {
    const timeline: Timeline = new Map();
    for (const series of this.#select(selection.ids)) addToTimeline(timeline, series, selection, step);
    return timeline;
  }

  async history({ user, tenant }: Account, first: number, last: number): Promise<Map<string, Timeline>> {
    const byAgent = new Map<string, Timeline>();
    for (const series of this.#select({ user, tenant })) {
      if (series.agent === undefined) continue;
      const timeline = getOrInsert(byAgent, series.agent, (): Timeline => new Map());
      addToTimeline(timeline, series, { first, last }, 'hour');
    }
    return byAgent;
  }

  erase({ user, tenant }: Account): void {
    const all = this.#byUser.get(user) ?? [];
    const isErased = (series: Series): boolean => tenant === undefined || series.tenant === tenant;
    const left = all.filter((series) => !isErased(series));
    if (left.length > 0) this.#byUser.set(user, left);
    else this.#byUser.delete(user);
    for (const series of all.filter(isErased)) {
      const ids = erasedIds(series);
      forEachPoint(series, ALL_TIME, (hour, amount) => this.add([{ ids, hour, amounts: [[series.measure, amount]] }]));
    }
  }

  close(): void {
    this.#byUser.stopSweeping();
  }

  #firstDay(): number {
    return Math.floor(this.#now() / DAY_MS) - this.#reportDays;
  }

  /** The series that have each of the keys of `wanted`, with the same value. */
  *#select(wanted: UseIds): Generator<Series> {
    const names = Object.keys(wanted) as Id[];
    const { user } = wanted;
    const users = user === undefined ? this.#byUser.entries() : [[user, this.#byUser.get(user) ?? []] as const];
    for (const [, all] of users) yield* all.filter((series) => names.every((name) => series[name] === wanted[name]));
  }

  /** Drops a user's expired use, and merges each old day into its first hour. Gives how many series have any left. */
  #prune(all: Series[]): number {
    const firstKept = this.#firstDay() * 24;
    const firstHourly = firstHourlyAt(this.#now());
    for (const series of all) {
      const { points } = series;
      // Days are merged oldest first, so the last old point tells whether any is left to merge.
      const lastOld =
        points[2 * firstPassing(-1, points.length / 2, (i) => (points[2 * i] as number) >= firstHourly) - 2];
      if ((points[0] ?? firstKept) >= firstKept && (lastOld ?? 0) % 24 === 0) continue;
      series.points = [];
      for (let i = 0; i < points.length; i += 2) {
        const hour = points[i] as number;
        if (hour >= firstKept)
          addPoint(series, hour < firstHourly ? hour - (hour % 24) : hour, points[i + 1] as number);
      }
    }
    for (let i = all.length - 1; i >= 0; i--) if (all[i]?.points.length === 0) all.splice(i, 1);
    return all.length;
  }
}

function compare(a: Series, b: Series): number {
  const byIds = compareText(a.agent, b.agent) || compareText(a.tenant, b.tenant) || compareText(a.operator, b.operator);
  return byIds || compareText(a.measure, b.measure);
}

function addPoint(series: Series, hour: number, amount: number): void {
  const { points } = series;
  let at = points.length;
  while (at > 0 && (points[at - 2] as number) > hour) at -= 2;
  if (points[at - 2] === hour) (points[at - 1] as number) += amount;
  // A copy has no spare room, where an array that grows in place may have half as much again.
  else series.points = points.toSpliced(at, 0, hour, amount);
}

type Span = Omit<Selection, 'ids'>;

const ALL_TIME: Span = { first: 0, last: Infinity };

function forEachPoint({ points }: Series, span: Span, visit: (hour: number, amount: number) => void): void {
  for (let i = 0; i < points.length; i += 2) {
    const hour = points[i] as number;
    if (span.first <= hour && hour <= span.last) visit(hour, points[i + 1] as number);
  }
}

function addToTimeline(timeline: Timeline, series: Series, span: Span, step: Step): void {
  forEachPoint(series, span, (hour, amount) => {
    const measures = getOrInsert(timeline, periodOf(hour, step), (): Measures => new Map());
    addTo(measures, series.measure, amount);
  });
}

/** As in SQL, only A to Z match in either case. */
function contains(id: string | undefined, search: string): boolean {
  const folded = (text: string): string => text.replace(/[A-Z]+/g, (letters) => letters.toLowerCase());
  return id !== undefined && folded(id).includes(folded(search));
}
