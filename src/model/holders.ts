// The names under which a user's counters know agents. They are stored, so every later release must read them.
//
//   <agent>     an agent with its own share. An id that starts with `*` gets a second `*`, so it is none of the others.
//   */<agent>   a surplus agent as it makes a call. It has no row: its units are counted in both of the next two.
//   *           all surplus agents together, which the rules treat as one grant.
//   *=<agent>   that agent's portion of `*`. These units are in `*` already, so no sum includes them.

export const SURPLUS = '*';
const SURPLUS_CALLER = '*/';
const PORTION = '*=';

export function holderOf({ agent, surplus }: { readonly agent: string; readonly surplus: boolean }): string {
  if (surplus) return SURPLUS_CALLER + agent;
  return isSpecial(agent) ? SURPLUS + agent : agent;
}

/** For any holder but `SURPLUS`, which stands for no one agent. */
export function agentOf(holder: string): string {
  if (!isSpecial(holder)) return holder;
  return holder.slice(holder[1] === SURPLUS ? 1 : 2);
}

export function portionOf(agent: string): string {
  return PORTION + agent;
}

export function isSurplusCaller(holder: string | undefined): holder is `*/${string}` {
  return holder !== undefined && isSpecial(holder) && holder.startsWith(SURPLUS_CALLER);
}

export function isPortion(holder: string | undefined): holder is `*=${string}` {
  return holder !== undefined && isSpecial(holder) && holder.startsWith(PORTION);
}

/** The holder whose row the rules judge: for a surplus agent that is `SURPLUS`. */
export function judgedAs<Holder extends string | undefined>(holder: Holder): Holder | typeof SURPLUS {
  return isSurplusCaller(holder) ? SURPLUS : holder;
}

function isSpecial(holder: string): boolean {
  return holder !== '' && holder.charCodeAt(0) === SURPLUS.charCodeAt(0);
}
