import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Outliner } from '../../src/common/outline.ts';
import { KEPT_KEY, responseReader } from '../../src/mcp/response-reader.ts';

function read(type: string, body: string, chunkBytes: number) {
  const messages = [];
  const reader = responseReader(type, { onMessage: (message) => messages.push(message) });
  const bytes = Buffer.from(body);
  for (let at = 0; at < bytes.length; at += chunkBytes) reader.write(bytes.subarray(at, at + chunkBytes));
  reader.end();
  return messages;
}

test('the id and the task are found beside any content, wherever the body is cut', () => {
  const text = fc.oneof(fc.string({ unit: 'grapheme' }), fc.string({ unit: fc.constantFrom(...'"\\{}[]:\n') }));
  const content = fc.array(fc.oneof(fc.jsonValue(), text));
  const property = fc.property(
    content,
    text,
    fc.integer({ min: 1, max: 40 }),
    fc.nat(2),
    (content, id, bytes, indent) => {
      const task = { taskId: id, status: 'working' };
      const json = JSON.stringify({ result: { content, task }, id }, null, indent);
      const event = `: a "comment\r\nid: 1\r\n${json.replace(/^|(?<=\n)/g, 'data: ')}\r\n\r\n`;
      const outline = { result: { content: null, task }, id };
      expect(read('application/json', `[${json},${json}]`, bytes)).toEqual([outline, outline]);
      expect(read('text/event-stream', event + event, bytes)).toEqual([outline, outline]);
    },
  );
  fc.assert(property, { seed: 1, numRuns: 300 });
});

test('long text and long lists leave nothing in the outline', () => {
  const outliner = new Outliner(KEPT_KEY);
  const pieces = ['{"result":{"text":"', ...Array(100).fill('a\\"'.repeat(10_000)), '","rows":['];
  pieces.push(...Array(100).fill('{"result":[1]},'.repeat(1000)), '0]},"id":7}');
  expect(pieces.map((piece) => outliner.feed(piece)).join('')).toBe('{"result":{"text":null,"rows":null},"id":7}');
});

test('a stream is still read after an event that is too long even in outline, or is not JSON', () => {
  const body = `data: ${'1'.repeat(1_000_000)}\n\ndata: oops\n\ndata: {"id":7}\n\n`;
  expect(read('text/event-stream', body, 65_536)).toEqual([{ id: 7 }]);
});
