import { MONEY_UNIT, unitLabel } from '../../policy/money.ts';
import type { Subject } from '../../policy/target.ts';
import { printable, table } from '../terminal.ts';

/** What every support command takes. */
export interface SupportOptions {
  readonly config: string;
  readonly tenant?: string | undefined;
  readonly json?: boolean;
}

/** What every command takes that makes a change. */
export interface ChangeOptions extends SupportOptions {
  readonly by: string;
}

/** Prints `value` with `--json`, and otherwise the lines. No text in either can command the terminal. */
export function print({ json }: SupportOptions, value: object, lines: () => readonly string[]): void {
  console.log((json ? [JSON.stringify(value)] : lines()).map(printable).join('\n'));
}

type Row = readonly (string | number)[];

/** A table, or the sentence `ifEmpty`. Cells are escaped first, so that the columns line up. */
export function tableOr(ifEmpty: string, head: Row, rows: readonly Row[]): string[] {
  if (rows.length === 0) return [ifEmpty];
  return table([head, ...rows].map((row) => row.map((cell) => (typeof cell === 'string' ? printable(cell) : cell))));
}

/** The ids among a command's options. */
export function idsOf({ agent, user, tenant, operator }: Subject): Subject {
  return { agent, user, tenant, operator };
}

/** Such as `agent a1 of user ann in tenant acme`. */
export function nameOf({ agent, user, tenant, operator }: Subject): string {
  const parts = [
    ['', 'operator', operator],
    [' with ', 'agent', agent],
    [' of ', 'user', user],
    [' in ', 'tenant', tenant],
  ].filter(([, , id]) => id !== undefined);
  return parts.map(([link, kind, id], index) => `${index > 0 ? link : ''}${kind} ${id}`).join('');
}

/** A limit's name for people. Money is shown in dollars, so the default name `microusd_monthly` is `money_monthly`. */
export function limitLabel({ name, shadow }: { readonly name: string; readonly shadow?: boolean }): string {
  const label = name.startsWith(`${MONEY_UNIT}_`) ? name.replace(MONEY_UNIT, unitLabel(MONEY_UNIT)) : name;
  return shadow ? `${label} (shadow)` : label;
}
