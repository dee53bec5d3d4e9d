import type { Made, Subject } from '../../../policy/adjustment.ts';
import { keyOf, toColumn, unescaped } from '../tables.ts';

/** How an adjustment or an entry of the audit log is stored. The keys are digests of ids, by which `forget` finds it. */
export interface ChangeColumns {
  user_key: string | null;
  tenant_key: string | null;
  author_key: string | null;
  /** Its `by`. */
  author: string | null;
  /** The rest, in JSON. */
  data: string;
}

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
