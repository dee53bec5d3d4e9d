import fc from 'fast-check';
import { expect, test } from 'vitest';
import { BadRequest } from '../../src/llm/fault.ts';
import { JsonScanner, TextSize } from '../../src/llm/json-scanner.ts';
import { call, RESPONSES } from './support.ts';

function accepts(read, Refusal) {
  try {
    read();
    return true;
  } catch (error) {
    if (error instanceof Refusal) return false;
    throw error;
  }
}

function scan(text) {
  const json = new JsonScanner(Buffer.from(text));
  json.skip();
  json.end();
}

const scrap = fc.constantFrom(
  ...'{}[]",:\\ \n\t\f\0\x7f019-+.eEué\u00a0',
  ...['', 'true', 'nul', 'null', '"a"', '"a":', '\\u00e9', '\\u00g9', '\\n', '\\x', '1e5', '-0.5'],
);
const damaged = fc
  .tuple(fc.json({ maxDepth: 3 }), fc.nat(), fc.nat(2), scrap)
  .map(([text, at, lost, added]) => text.slice(0, at % text.length) + added + text.slice((at % text.length) + lost));
const scraps = fc.array(scrap, { maxLength: 6 }).map((all) => all.join(''));

test('the scanner accepts just what JSON.parse does', () => {
  const texts = fc.oneof(
    damaged,
    scraps,
    scraps.map((text) => `["${text}"]`),
    scraps.map((text) => `["${text} and more words"]`),
  );
  fc.assert(
    fc.property(
      texts,
      (text) => accepts(() => scan(text), BadRequest) === accepts(() => JSON.parse(text), SyntaxError),
    ),
    { seed: 15, numRuns: 5000 },
  );
});

test('a string has the same text and size with or without escapes', () => {
  const escaped = (text) => text.replace(/[^ -~]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`);
  fc.assert(
    fc.property(fc.string({ unit: 'binary' }), fc.string(), (any, ascii) => {
      for (const text of [any, ascii, any + ascii]) {
        const bytes = Buffer.byteLength(text);
        for (const written of [JSON.stringify(text), escaped(JSON.stringify(text))]) {
          const size = new TextSize();
          expect(new JsonScanner(Buffer.from(written)).text(size)).toBe(text);
          expect(size).toMatchObject({ bytes, denseBytes: bytes - text.replace(/[^a-z ]/g, '').length });
        }
      }
    }),
    { seed: 15, numRuns: 300 },
  );
});

test('escapes count the same at every place in a long string', () => {
  const piece = fc.constantFrom('a', 'word ', 'Z', 'é', '\\', '\\\\', '"', '\n', 'u', '\u0001', '{}[]()<>');
  fc.assert(
    fc.property(fc.array(piece, { maxLength: 40, size: 'max' }), (pieces) => {
      const text = pieces.join('');
      const bytes = Buffer.byteLength(text);
      const size = new TextSize();
      const json = new JsonScanner(Buffer.from(`${JSON.stringify(text)}        `));
      json.skip(size);
      json.end();
      expect(size).toMatchObject({ bytes, denseBytes: bytes - text.replace(/[^a-z ]/g, '').length });
    }),
    { seed: 15, numRuns: 1000 },
  );
});

test('a body may begin with a byte order mark', () => {
  expect(call(RESPONSES, '\uFEFF{"model":"house"}').cost).toEqual(call(RESPONSES).cost);
});
