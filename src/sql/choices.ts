// A grant's choices are stored twice: in order in the JSON column `choices`, and as one value of each kind in the columns
// that 0.2 reads and writes. Where a column is not what `choices` implies, 0.2 has written it.

import type { Choice, ChoiceValue } from '../settings/rows.ts';
import { type ChoiceColumns, escaped, fromColumn, RESET } from './tables.ts';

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
  const order = (choices.at(-1)?.order ?? -1) + 1;
  const replace = (kinds: readonly Choice['kind'][], ...values: (ChoiceValue & Partial<Choice>)[]): void => {
    choices = [...choices.filter(({ kind }) => !kinds.includes(kind)), ...values.map((value) => ({ ...value, order }))];
  };

  const { share, paused, nickname, revoked } = row;
  const initialShare = row.initial_share ?? undefined;
  // A revocation resets a surplus agent's share, and leaves it surplus.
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

function pausesIn(column: number | null): (ChoiceValue & Partial<Choice>)[] {
  const byAdministrator = { kind: 'pause', paused: true, byAdministrator: true } as const;
  if (column === PAUSED_OVER_NOTHING) return [byAdministrator];
  if (column === PAUSED_OVER_RESUME) return [{ kind: 'pause', paused: false }, byAdministrator];
  return column === null ? [] : [{ kind: 'pause', paused: column === 1 }];
}
