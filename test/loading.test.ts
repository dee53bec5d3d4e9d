import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';

const ROOT = fileURLToPath(new URL('..', import.meta.url));

const PRINT_LOADS = `import { writeSync } from 'node:fs';
  export function load(url, context, next) {
    writeSync(1, url + '\\n');
    return next(url, context);
  }`;

/** What importing entries of the built package loads: other packages, and the sources of its own chunks. */
async function loadedBy(...entries: string[]) {
  const program = `import { register } from 'node:module';
    register(${JSON.stringify(`data:text/javascript,${encodeURIComponent(PRINT_LOADS)}`)});
    for (const entry of ${JSON.stringify(entries)}) await import(entry);`;
  const { stdout } = await promisify(execFile)(process.execPath, ['--input-type=module', '-e', program], { cwd: ROOT });
  const files = stdout.match(/^file:.*/gm)?.map((url) => fileURLToPath(url)) ?? [];
  const chunks = files.filter((file) => file.startsWith(`${ROOT}dist`)).map((file) => readFileSync(file, 'utf8'));
  const packages = files.flatMap((file) => file.match(/(?<=node_modules\/)(@[^/]+\/)?[^/]+/g) ?? []);
  // The bundler puts a comment with its path before the code of each source file.
  const sources = chunks.flatMap((code) => code.match(/(?<=^\/\/ )(src|node_modules)\/\S+$/gm) ?? []);
  return { packages: [...new Set(packages)].sort(), sources: [...new Set(sources)].sort() };
}

const matching = (sources: string[], pattern: RegExp) => sources.filter((source) => pattern.test(source));

const SQL = /^src\/(sql|upgrade\/migrations|counters\/postgres|common\/postgres)\b/;

test('the root entry loads no other package, and no SQL, Redis, HTTP or page code', async () => {
  const { packages, sources } = await loadedBy('grantquota');
  expect(packages).toEqual([]);
  expect(sources).toContain('src/quotas/create-quotas.ts');
  expect(matching(sources, SQL)).toEqual([]);
  expect(matching(sources, /^src\/(counters\/redis|http|identity|adapters|gateway|account|console|pages)\//)).toEqual(
    [],
  );
});

test("the root entry loads none of zod's translations", async () => {
  const { sources } = await loadedBy('grantquota');
  expect(matching(sources, /zod\/.*locales/)).toEqual(['node_modules/zod/v4/locales/en.js']);
});

test('the client loads nothing but itself', async () => {
  const sources = ['src/client/index.ts', 'src/client/transport.ts'];
  expect(await loadedBy('grantquota/client')).toEqual({ packages: [], sources });
});

test("only grantquota/otel and prom-client's entry load OpenTelemetry, and the first loads nothing else", async () => {
  const { exports } = JSON.parse(readFileSync(`${ROOT}package.json`, 'utf8'));
  const others = Object.keys(exports).filter((path) => !/\.json$|^\.\/(otel|metrics)$/.test(path));
  const { packages } = await loadedBy(...others.map((path) => `grantquota${path.slice(1)}`));
  expect(packages).toContain('ioredis');
  expect(matching(packages, /opentelemetry|prom-client/)).toEqual([]);
  expect((await loadedBy('grantquota/otel')).packages).toEqual(['@opentelemetry/api']);
});

test.each([
  ['express', []],
  ['fastify', []],
  ['fetch', []],
  // Its page handlers throw at once for bad options, which include the names of texts.
  ['hono', ['src/account/options.ts', 'src/account/texts.ts', 'src/console/options.ts']],
])('the %s middleware loads neither page, no SQL and no checking of tokens', async (name, ofPages) => {
  const { packages, sources } = await loadedBy(`grantquota/${name}`);
  expect(sources).toContain('src/http/guard.ts');
  expect(matching(sources, /^src\/(account|console)\//)).toEqual(ofPages);
  expect(matching(sources, SQL)).toEqual([]);
  expect(['ipaddr.js', 'on-headers', 'structured-headers']).toEqual(expect.arrayContaining(packages));
});
