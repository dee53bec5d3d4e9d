// A grant's choices are stored twice: in order in the JSON column `choices`, and as one value of each kind in the columns
// that version 0.2 reads and writes. Where a column is not what `choices` implies, 0.2 has written it.
//
// 0.2 stores no order. Each change by this release gives one to all the choices that it competes with, so a choice that has
// none is later than those that have.

import { type Choice, type ChoiceValue, nextOrder, type UserRows } from '../settings/rows.ts';
import { type ChoiceColumns, escaped, fromColumn, RESET } from './tables.ts';

/** The order of what 0.2 has written. */
export const UNORDERED = 2 ** 31 - 1;

/** In `paused`, beside 1 for a pause and 0 for a resume: an administrator's pause, over nothing or over a resume. */
const [PAUSED_OVER_NOTHING, PAUSED_OVER_RESUME] = [2, 3];

export function columnsOfChoices(choices: readonly Choice[]): ChoiceColumns {
  const json = choices.length > 0 ? JSON.stringify(choices) : null;
  const columns: ChoiceColumns = { choices: json, share: null, paused: null, nickname: null, revoked: null };
  for (const choice of choices) {
    if (choice.kind === 'share') [columns.share, columns.revoked] = [choice.share ?? RESET, 0];
    else if (choice.kind === 'lower') columns.share = RESET;
    else if (choice.kind === 'nickname') columns.nickname = escaped(choice.nickname ?? '');
    else if (choice.kind === 'revoke') columns.revoked = Number(choice.revoked);
    else if (choice.kind === 'pause' && !choice.byAdministrator) columns.paused = Number(choice.paused);
    else if (choice.kind === 'pause')
      columns.paused = columns.paused === null ? PAUSED_OVER_NOTHING : PAUSED_OVER_RESUME;
  }
  return columns;
}

export function choicesOf(row: ChoiceColumns & { initial_share: number | null; surplus: number }): Choice[] {
  let choices: Choice[] = JSON.parse(row.choices ?? '[]');
  const implied = columnsOfChoices(choices);
  const order = UNORDERED;
  const replace = (kinds: readonly Choice['kind'][], ...values: (ChoiceValue & Partial<Choice>)[]): void => {
    choices = [...choices.filter(({ kind }) => !kinds.includes(kind)), ...values.map((value) => ({ ...value, order }))];
  };

  const { share, paused, nickname, revoked } = row;
  const initialShare = row.initial_share ?? undefined;
  // A `share` would end an agent's being surplus. So if it still is, a revocation has lowered it, whatever the plan's share.
  if (share !== implied.share && row.surplus === 1)
    replace(['share', 'lower'], { kind: 'lower', planShare: 0, initialShare });
  else if (share !== implied.share) {
    replace(['share', 'lower'], {
      kind: 'share',
      share: share === RESET ? undefined : (share ?? undefined),
      initialShare,
    });
  }
  if (paused !== implied.paused) replace(['pause'], ...pausesIn(paused));
  if (nickname !== implied.nickname) replace(['nickname'], { kind: 'nickname', nickname: fromColumn(nickname) });
  if (revoked !== implied.revoked) replace(['revoke'], { kind: 'revoke', revoked: revoked === 1 });
  return choices;
}

/** Gives the next order to what 0.2 has written. A row that has none of that is returned as it is. */
export function withOrders({ defaults, grants }: UserRows): UserRows {
  const hasOrder = ({ order }: { readonly order: number }): boolean => order !== UNORDERED;
  const order = nextOrder([...defaults, ...grants.flatMap(({ choices }) => choices)].filter(hasOrder));
  const ordered = <Item extends { readonly order: number }>(item: Item): Item =>
    hasOrder(item) ? item : { ...item, order };
  return {
    defaults: defaults.map(ordered),
    grants: grants.map((row) => (row.choices.every(hasOrder) ? row : { ...row, choices: row.choices.map(ordered) })),
  };
}

function pausesIn(column: number | null): (ChoiceValue & Partial<Choice>)[] {
  const byAdministrator = { kind: 'pause', paused: true, byAdministrator: true } as const;
  if (column === PAUSED_OVER_NOTHING) return [byAdministrator];
  if (column === PAUSED_OVER_RESUME) return [{ kind: 'pause', paused: false }, byAdministrator];
  return column === null ? [] : [{ kind: 'pause', paused: column === 1 }];
}
