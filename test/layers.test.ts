import { readdirSync, readFileSync } from 'node:fs';
import { posix, sep } from 'node:path';
import { expect, test } from 'vitest';

const read = (path: string) => readFileSync(new URL(`../${path}`, import.meta.url), 'utf8');

const table =
  read('docs/internals/architecture.md')
    .split(/^## /m)
    .find((section) => section.startsWith('Layers')) ?? '';

/** The row of each file or folder that the table's first column names, counted from the top. */
const rows = new Map(
  [...table.matchAll(/^\| *(`[^|]*)\|/gm)].flatMap(([, cell], row) =>
    [...cell.matchAll(/`([^`]+)`/g)].map(([, part]) => [part, row] as const),
  ),
);

const files = readdirSync(new URL('../src', import.meta.url), { recursive: true, encoding: 'utf8' })
  .filter((file) => file.endsWith('.ts'))
  .map((file) => file.replaceAll(sep, '/'));

type Edge = readonly [from: string, to: string];

/** Static, dynamic and type-only imports alike, and re-exports. */
const imports = files.flatMap((file) =>
  [...read(`src/${file}`).matchAll(/\b(?:from|import)\s*\(?\s*'(\.[^']+\.ts)'/g)].map(
    ([, target]): Edge => [file, posix.join(posix.dirname(file), target)],
  ),
);

const partOf = (file: string) => file.split('/')[0];

function cyclesIn(edges: readonly Edge[]): string[] {
  const cycles = new Set<string>();
  const finished = new Set<string>();
  const visit = (node: string, trail: string[]) => {
    if (trail.includes(node)) cycles.add([...trail.slice(trail.indexOf(node)), node].join(' -> '));
    if (trail.includes(node) || finished.has(node)) return;
    for (const [from, to] of edges) if (from === node) visit(to, [...trail, node]);
    finished.add(node);
  };
  for (const [from] of edges) visit(from, []);
  return [...cycles];
}

test('the checks below see type-only imports, dynamic imports and cycles', () => {
  expect(imports).toContainEqual(['index.ts', 'model/limit.ts']);
  expect(imports).toContainEqual(['cli/main.ts', 'cli/serve.ts']);
  expect(cyclesIn([...imports, ['quotas/quotas.ts', 'index.ts']])).toContainEqual(expect.stringContaining('index.ts'));
});

test('the table of layers names exactly what is in src', () => {
  expect([...rows.keys()].sort()).toEqual([...new Set(files.map(partOf))].sort());
});

test('no import points up the layers', () => {
  const rowOf = (file: string) => rows.get(partOf(file)) ?? Number.NaN;
  expect(imports.filter(([from, to]) => rowOf(to) < rowOf(from)).map((edge) => edge.join(' -> '))).toEqual([]);
});

test('counters import no settings store, and the store in memory imports no SQL', () => {
  const between = imports.map(([from, to]) => `${partOf(from)} -> ${partOf(to)}`);
  for (const edge of ['counters -> settings', 'counters -> sql', 'settings -> sql'])
    expect(between).not.toContain(edge);
});

test('every file that the architecture page names exists', () => {
  const named = [...read('docs/internals/architecture.md').matchAll(/`([\w/-]+\.ts)`/g)].map(([, file]) => file);
  expect(named).toContain('model/rules.ts');
  expect(named.filter((file) => !files.includes(file))).toEqual([]);
});

test('no files import each other in a circle', () => {
  expect(cyclesIn(imports)).toEqual([]);
});

test('no folders import each other in a circle, even within a layer', () => {
  const between = imports.map(([from, to]): Edge => [partOf(from), partOf(to)]).filter(([from, to]) => from !== to);
  expect(cyclesIn(between)).toEqual([]);
});
