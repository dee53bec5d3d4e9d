// The answer to a form that makes a key has the secret, so it cannot be a redirect, and a reload sends the form again.
// So the form says how many keys the user had when it was shown.

import { html } from 'hono/html';
import type { AgentKey } from '../policy/agent-key.ts';
import type { Html } from './html.ts';

/** Nothing if the keys could not be read. */
export function keyCountField(keys: readonly AgentKey[] | undefined): Html | undefined {
  return keys && html`<input type="hidden" name="keyCount" value="${keys.length}">`;
}

/** Whether the form that sent `keyCount` has made its key for this agent already. */
export function isSentAgain(keyCount: string | undefined, agent: string, keys: readonly AgentKey[]): boolean {
  return keys.length > Number(keyCount) && keys.some((key) => key.agent === agent);
}
