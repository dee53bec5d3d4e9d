import { html } from 'hono/html';
import type { Html } from '../../pages/html.ts';
import type { AuditEntry } from '../../policy/adjustment.ts';
import { addressOf, subjectOf } from '../place.ts';
import { moment } from '../words.ts';
import { amountsInWords, author, overrideInWords, paymentOf } from './adjustments.ts';
import { type Column, empty, heading, panel, subjectLinks, table, untrusted } from './parts.ts';
import type { Content, Part, View } from './view.ts';

const PAGE_ROWS = 50;
const RECENT_ROWS = 5;

const ACTION_NAMES: Readonly<Record<AuditEntry['action'], string>> = {
  override: 'Set an override',
  clearOverride: 'Cleared the override',
  topUp: 'Topped up',
  cancelTopUp: 'Cancelled a top-up',
  createKey: 'Made a key',
  deleteKey: 'Deleted a key',
  block: 'Blocked',
  unblock: 'Unblocked',
  revoke: 'Revoked',
  pause: 'Paused',
  resume: 'Resumed',
  setShare: 'Set the share',
  resetShare: 'Reset the share',
  setDefaultShare: 'Set new agents’ share',
  setNickname: 'Renamed',
};

export function auditPage(view: View): Content {
  const { place } = view;
  const subject = subjectOf(place);
  const log = panel({ id: 'audit', title: place.before ? 'Older changes' : 'Newest first' }, async () => {
    const entries = await entriesOf(view, PAGE_ROWS + 1);
    if (entries.length === 0) {
      return empty('No changes yet', 'Each block, override, top-up and pause is listed here, with who made it.');
    }
    const shown = entries.slice(0, PAGE_ROWS);
    const older = addressOf({ ...place, before: shown.at(-1)?.number });
    return html`${await auditTable(view, shown)}
      ${entries.length > PAGE_ROWS && html`<p class="foot"><a href="${older}">Older changes</a></p>`}`;
  });
  const about = Object.keys(subject).length > 0 ? html`Changes to ${subjectLinks(view, subject)}` : 'Who changed what';
  return { title: 'Audit log', heading: heading('Audit log', about), panels: [log] };
}

/** The latest changes to whomever the page is about, if there are any. */
export function recentChangesPanel(view: View): Part {
  const aside = html`<a href="${addressOf({ view: 'audit', ...subjectOf(view.place) })}">All changes</a>`;
  return panel({ id: 'audit', title: 'Recent changes', aside }, async () => {
    const entries = await entriesOf(view, RECENT_ROWS);
    return entries.length > 0 ? auditTable(view, entries) : undefined;
  });
}

function entriesOf({ access, place }: View, limit: number): Promise<AuditEntry[]> {
  const { tenant, ...rest } = subjectOf(place);
  const target = Object.keys(rest).length > 0 ? rest : undefined;
  return access.auditLog({ target, tenant, before: place.before, limit });
}

function auditTable(view: View, entries: readonly AuditEntry[]): Promise<Html> {
  const change = (entry: AuditEntry): Html => {
    const terms = termsOf(view, entry);
    return html`${ACTION_NAMES[entry.action]}${terms && html`<small>${terms}</small>`}`;
  };
  const columns: Column<AuditEntry>[] = [
    { heading: 'When', kind: 'quiet', cell: ({ at }) => moment(at, view.now) },
    { heading: 'Who', kind: 'author', cell: ({ by }) => author(by) },
    { heading: 'Change', kind: 'text', cell: change },
    { heading: 'For', kind: 'name', cell: ({ target }) => subjectLinks(view, target) },
  ];
  return table(columns, entries, 'stacked');
}

function termsOf({ now }: View, entry: AuditEntry): string | Html | undefined {
  const endOf = (until: number | undefined): string => (until === undefined ? '' : `, until ${moment(until, now)}`);
  switch (entry.action) {
    case 'override':
      return overrideInWords(entry) + endOf(entry.until);
    case 'topUp':
      return html`${amountsInWords(entry.amounts)}${endOf(entry.until)}${paymentOf(entry)}`;
    case 'cancelTopUp':
      return html`Took back ${amountsInWords(entry.amounts)}${paymentOf(entry)}`;
    case 'createKey':
    case 'deleteKey':
      return entry.id + endOf(entry.until);
    case 'setShare':
    case 'setDefaultShare':
      return entry.share ?? 'As in the plan';
    case 'setNickname':
      return entry.nickname === undefined ? 'No nickname' : untrusted(entry.nickname);
    default:
      return undefined;
  }
}
