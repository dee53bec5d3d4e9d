// Makes one call at a time, with `fetch` and `meteredFetch` in turn, and times the first bytes of each body and its end.

import { readFileSync } from 'node:fs';
import { createQuotas } from '../../dist/index.js';
import { meteredFetch } from '../../dist/llm/index.js';
import { finish, options } from '../load.js';

const { url, bodyFile, policy, seconds } = options();
const body = readFileSync(bodyFile, 'utf8');
const quotas = createQuotas({ policy });
const fetches = [fetch, meteredFetch({ quotas, caller: { user: 'ann', agent: 'writer' } })];

/** As the official clients call it: with `Headers`, a string and a signal. */
async function time(send) {
  const headers = new Headers({ authorization: 'Bearer key', 'content-type': 'application/json' });
  const { signal } = new AbortController();
  const start = performance.now();
  const response = await send(url, { method: 'POST', headers, body, signal });
  if (!response.ok) throw new Error(`a call got ${response.status}: ${await response.text()}`);
  let firstMs;
  for await (const _ of response.body) firstMs ??= performance.now() - start;
  return { firstMs, wholeMs: performance.now() - start };
}

async function timeAll(seconds) {
  const times = [[], []];
  for (const end = performance.now() + 1000 * seconds; performance.now() < end; ) {
    for (const index of times[0].length % 2 ? [1, 0] : [0, 1]) times[index].push(await time(fetches[index]));
  }
  return times;
}

const warmUp = await timeAll(2 * seconds);
const times = await timeAll(seconds);
const usage = await quotas.usage({ user: 'ann' });
await quotas.close();
finish({ times, calls: warmUp[1].length + times[1].length, usage });
