// A model that answers at once. A stream pauses for a millisecond after its first token, and then has one write for each
// of the others. The path's query says which answer is wanted, so that no time goes on parsing the request.

import { createServer } from 'node:http';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { options } from '../load.js';

const { port, whole, withUsage, withoutUsage } = options();

async function stream(response, { head, text, tail }) {
  response.writeHead(200, { 'content-type': 'text/event-stream' }).write(head.join('') + text[0]);
  await sleep(1);
  for (const event of text.slice(1)) {
    response.write(event);
    await nextTurn();
  }
  response.end(tail.join(''));
}

createServer((request, response) => {
  const chunks = [];
  request.on('data', (chunk) => chunks.push(chunk));
  request.on('end', () => {
    if (!request.url.endsWith('?stream')) response.setHeader('content-type', 'application/json').end(whole);
    else stream(response, Buffer.concat(chunks).includes('include_usage') ? withUsage : withoutUsage);
  });
}).listen(port, '127.0.0.1', () => console.log('listening'));
