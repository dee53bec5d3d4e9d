// Makes one call at a time, to each port in turn, and times the first bytes of each response's body and its end.

import { readFileSync } from 'node:fs';
import { Client } from 'undici';
import { finish, options } from '../load.js';

const { ports, path, bodyFile, token, seconds } = options();
const headers = { authorization: `Bearer ${token}`, 'content-type': 'application/json' };
const request = { method: 'POST', path, headers, body: readFileSync(bodyFile) };
const clients = ports.map((port) => new Client(`http://127.0.0.1:${port}`));

async function time(client) {
  const start = performance.now();
  const { statusCode, body } = await client.request(request);
  if (statusCode !== 200) throw new Error(`a call got ${statusCode}: ${await body.text()}`);
  let firstMs;
  for await (const _ of body) firstMs ??= performance.now() - start;
  return { firstMs, wholeMs: performance.now() - start };
}

async function timeAll(seconds) {
  const times = clients.map(() => []);
  for (const end = performance.now() + 1000 * seconds; performance.now() < end; ) {
    // A fixed order would always leave the work that follows one gateway's call to be done during the same other's.
    const order = [...clients.keys()];
    if (times[0].length % 2) order.reverse();
    for (const index of order) times[index].push(await time(clients[index]));
  }
  return times;
}

const warmUp = await timeAll(seconds / 4);
const times = await timeAll(seconds);
finish({ times, calls: warmUp[0].length + times[0].length });
