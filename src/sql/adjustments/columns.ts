import type { Made } from '../../policy/adjustment.ts';
import type { Subject } from '../../policy/target.ts';
import { keyOf, toColumn, unescaped } from '../tables.ts';
import type { ChangeColumns } from './schema.ts';

export const keyOrNull = (id: string | undefined): string | null => (id === undefined ? null : keyOf(id));

export function columnsOf({ by, ...data }: Made & { readonly target: Subject }): ChangeColumns {
  return {
    user_key: keyOrNull(data.target.user),
    tenant_key: keyOrNull(data.target.tenant),
    author_key: keyOrNull(by),
    author: toColumn(by),
    data: JSON.stringify(data),
  };
}

export function fromColumns<T extends Made>({ author, data }: Pick<ChangeColumns, 'author' | 'data'>): T {
  const change = JSON.parse(data);
  if (author !== null) change.by = unescaped(author);
  return change;
}
