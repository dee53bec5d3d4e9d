import { setTimeout as sleep } from 'node:timers/promises';

export const PERSON_CLIENT = 'web-app';
export const LOOPING_CLIENT = 'looping-agent';
export const POLITE_CLIENT = 'polite-agent';
/** It makes no calls in the demo, but has spent most of the user's made-up day. */
export const SPENDING_CLIENT = 'researcher';

/** One of the demo's callers, and what it has seen so far. */
export interface DemoCaller {
  readonly name: string;
  readonly client: string;
  readonly pauseMs: number;
  passed: number;
  refused: number;
  last?: { readonly status: number; readonly remaining: string | null; readonly retryAfter: string | null };
}

export function createCallers(): DemoCaller[] {
  return [
    { name: 'looping agent', client: LOOPING_CLIENT, pauseMs: 3 },
    { name: 'polite agent', client: POLITE_CLIENT, pauseMs: 1000 },
    { name: 'the person', client: PERSON_CLIENT, pauseMs: 1200 },
  ].map((caller) => ({ ...caller, passed: 0, refused: 0 }));
}

async function call(caller: DemoCaller, url: string, token: string): Promise<void> {
  const response = await fetch(url, { headers: { authorization: `Bearer ${token}` } });
  await response.arrayBuffer();
  const { ok, status, headers } = response;
  caller[ok ? 'passed' : 'refused'] += 1;
  caller.last = { status, remaining: headers.get('x-ratelimit-remaining'), retryAfter: headers.get('retry-after') };
}

/** Calls at the caller's own pace, whatever the answers say, until `signal` aborts. */
export async function keepCalling(caller: DemoCaller, url: string, token: string, signal: AbortSignal): Promise<void> {
  while (!signal.aborted) {
    // Pausing an agent cuts the call that it has under way.
    await call(caller, url, token).catch(() => caller.refused++);
    // The sleep rejects only on abort, which also ends the loop.
    await sleep(caller.pauseMs, undefined, { signal }).catch(() => undefined);
  }
}
