import { formatTime } from '../../history/reports/coverage.ts';
import type { Subject } from '../../policy/target.ts';
import { withBackend } from './backends.ts';
import { idsOf, nameOf, print, type SupportOptions, tableOr } from './output.ts';
import { describeTerms } from './terms.ts';

interface ListOptions extends SupportOptions, Subject {
  readonly limit?: number;
  readonly before?: number;
}

export async function adjustments(options: ListOptions): Promise<void> {
  const { limit } = options;
  const reply = await withBackend(options.config, (backend) => backend('adjustments', { ...idsOf(options), limit }));
  const rows = reply.adjustments.map((row) => [
    formatTime(row.at),
    row.by ?? '-',
    row.kind,
    nameOf(row.target),
    describeTerms(row),
  ]);
  print(options, reply, () => [
    ...tableOr('No override, top-up or block is in force.', ['made', 'by', 'kind', 'for', 'terms'], rows),
    ...(reply.more ? ['', 'There are more. Leave out --limit to list them all.'] : []),
  ]);
}

export async function changes(options: ListOptions): Promise<void> {
  const { limit, before } = options;
  const reply = await withBackend(options.config, (backend) =>
    backend('audit-log', { ...idsOf(options), limit, before }),
  );
  const rows = reply.entries.map((entry) => [
    formatTime(entry.at),
    entry.by ?? '-',
    entry.action.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`),
    nameOf(entry.target),
    describeTerms(entry),
  ]);
  print(options, reply, () => [
    ...tableOr('No change is on record.', ['made', 'by', 'change', 'for', 'terms'], rows),
    ...(reply.more ? ['', `For older changes, add --before ${reply.entries.at(-1)?.number}.`] : []),
  ]);
}
