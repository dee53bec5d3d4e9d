import type { Html } from '../../pages/html.ts';
import type { Subject } from '../../policy/target.ts';
import type { Access } from '../access/access.ts';
import type { Intent } from '../changes.ts';
import type { Failure } from '../failure.ts';
import { addressOf, KINDS, type Kind, type Place, RANGES, type Range, type Span, subjectOf } from '../place.ts';

/** What a page is made from. */
export interface View {
  readonly access: Access;
  /** The visitor's name. */
  readonly name: string;
  readonly now: number;
  readonly query: URLSearchParams;
  readonly place: Place;
  /** The change whose form is open. */
  readonly intent: Intent | undefined;
  /** Why the form was not accepted, and what was in it. */
  readonly failure?: Failure;
  readonly typed?: URLSearchParams;
}

export interface Content {
  /** For the browser's tab. */
  readonly title: string;
  readonly heading: Html;
  /** Buttons and choices beside the heading. */
  readonly tools?: Html;
  /** The time whose use the page shows. */
  readonly span?: Span | undefined;
  readonly panels: readonly Part[];
  /** The form of the view's `intent`. */
  readonly form?: Part;
}

export type Part = Html | Promise<Html | undefined> | undefined | false;

/** Demand is kept by the day, and for five weeks. */
export function rangesFor({ place }: View): Range[] {
  return place.view === 'shadow' ? ['24h', '7d', '30d'] : (Object.keys(RANGES) as Range[]);
}

export function rangeOf(view: View): Range {
  return rangesFor(view).find((range) => range === view.place.range) ?? (view.place.view === 'shadow' ? '7d' : '24h');
}

export function sortOf({ place, access }: View): string {
  return place.sort !== undefined && ['refused', ...access.units].includes(place.sort) ? place.sort : 'calls';
}

/** To a tenant's administrator, a ranking of tenants says nothing. */
export function kindsFor({ access }: View): Kind[] {
  return KINDS.filter((kind) => kind !== 'tenant' || access.tenant === undefined);
}

/** The use that the page is about. */
export function filterOf(view: View, range: Range = rangeOf(view)): Subject & Span {
  return { ...subjectOf(view.place), ...RANGES[range].spanAt(view.now) };
}

/** The address of another page, with the range and the ranking that the visitor has chosen. */
export function linkTo({ place: { range, sort } }: View, place: Place): string {
  return addressOf({ ...place, range: place.range ?? range, sort: place.sort ?? sort });
}
