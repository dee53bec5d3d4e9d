// From revision 2026-07-28 on, a server that needs input answers with `input_required`. The client then sends the same
// request again, with `inputResponses` and the server's `requestState`. Those rounds are one call, paid for once.
// Each further round takes a slot and counts against `overhead`. engine/saved-holds.ts bounds their number and time.

import { createHash } from 'node:crypto';
import { isObject } from '../common/is-object.ts';
import type { Message } from './message.ts';
import { memberAt } from './rpc.ts';

/** The gateway drops a response's long strings (see `Outliner`), so all longer states than this count as alike. */
const MAX_STATE_LENGTH = 512;

/** One request of a call that may take several rounds. */
export interface CallRound {
  /** The same for all rounds of a call: a digest of its method, tool and arguments. */
  readonly call: string;
  /** If the request claims to continue a call, the key under which that call would have been suspended. */
  readonly resumes: string | undefined;
}

export function roundOf({ method, params }: Message): CallRound {
  const { _meta, inputResponses, requestState, ...repeated } = isObject(params)
    ? params
    : ({} as Record<string, unknown>);
  const call = createHash('sha256')
    .update(JSON.stringify([method, repeated]))
    .digest('base64url');
  const isFirst = inputResponses === undefined && requestState === undefined;
  return { call, resumes: isFirst ? undefined : keyOf(call, requestState) };
}

/** The key under which to suspend a call, if its result asks for another round. */
export function nextRoundKey({ call }: CallRound, result: unknown): string | undefined {
  return memberAt(result, 'resultType') === 'input_required'
    ? keyOf(call, memberAt(result, 'requestState'))
    : undefined;
}

function keyOf(call: string, state: unknown): string {
  if (state === undefined) return call;
  return `${call} ${typeof state === 'string' && state.length <= MAX_STATE_LENGTH ? `=${state}` : 'long'}`;
}
