import { spawnSync } from 'node:child_process';
import { existsSync, readdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { Ajv } from 'ajv';
import GithubSlugger from 'github-slugger';
import { expect, test } from 'vitest';
import { parse, parseDocument } from 'yaml';
import { configJsonSchema } from '../src/config/json-schema.ts';
import { loadConfig } from '../src/config/load.ts';
import { runCli } from './support/cli.ts';
import { configFile } from './support/files.ts';
import { ROOT, read, type Sample, samplesOf, scratchProject, tokensOf } from './support/manual.ts';

const manual = readdirSync(join(ROOT, 'docs'), { recursive: true, encoding: 'utf8' }).map((name) => `docs/${name}`);
const pages = ['README.md', 'CHANGELOG.md', 'SECURITY.md', ...manual.filter((page) => page.endsWith('.md'))];

const samples = pages.flatMap(samplesOf);

function samplesIn(languages: string[], all = samples) {
  const found = all.filter(({ lang }) => languages.includes(lang));
  expect(found).not.toEqual([]);
  return found;
}

test('no sample escapes these checks by the name of its language', () => {
  const checked = ['ts', 'js', 'yaml', 'json', 'sh', 'console'];
  const foreign = ['', 'text', 'http', 'nginx', 'caddy', 'caddyfile', 'python', 'promql'];
  expect(samples.filter(({ lang }) => ![...checked, ...foreign].includes(lang))).toEqual([]);
});

/** A project with these samples as its files. */
function projectWith(code: Sample[]) {
  const folder = scratchProject();
  const files = code.map(({ id, lang, text }) => {
    const file = `${id.replace(/\W+/g, '-')}.m${lang}`;
    writeFileSync(join(folder, file), text);
    return file;
  });
  const node = (...args: string[]) => {
    const { status, stdout, stderr } = spawnSync(process.execPath, args, { cwd: folder, timeout: 50_000 });
    return { status, output: `${stdout}${stderr}` };
  };
  return { folder, files, node };
}

function typeErrorsIn(code: Sample[]): string[] {
  const { folder, files, node } = projectWith(code);
  const compilerOptions = { strict: true, module: 'nodenext', types: ['node'], checkJs: true, skipLibCheck: true };
  writeFileSync(join(folder, 'tsconfig.json'), JSON.stringify({ compilerOptions, files }));
  const { status, output } = node(join(ROOT, 'node_modules/typescript/bin/tsc'), '--noEmit', '--pretty', 'false');
  expect(status).not.toBeNull();
  // JavaScript has no annotations for its parameters.
  const excused = /\.mjs\(.*error TS70(06|31)/;
  return output.split(/\n(?! )/).filter((error) => error && !excused.test(error));
}

test('TypeScript and JavaScript samples type-check against the built package', () => {
  expect(typeErrorsIn(samplesIn(['ts', 'js']))).toEqual([]);
});

const RELEASED = ['0.1', '0.2'];
const releasedSamples = (version: string, ...languages: string[]) =>
  samplesIn(languages, samplesOf(`test/fixtures/manual-${version}.md`));

test.for(RELEASED)("the code of version %s's manual still type-checks", (version) => {
  expect(typeErrorsIn(releasedSamples(version, 'ts', 'js'))).toEqual([]);
});

test("the README's code runs to its end", () => {
  const { files, node } = projectWith(samplesIn(['ts', 'js']).filter(({ page }) => page === 'README.md'));
  expect(files).not.toEqual([]);
  for (const file of files) expect(node('--import', 'tsx', file), file).toMatchObject({ status: 0 });
});

test('the samples of the guide to testing pass in their own test runners', () => {
  const [forVitest, forNode] = samplesOf('docs/guides/testing.md');
  const { folder, files, node } = projectWith([forNode]);
  writeFileSync(join(folder, 'limits.test.js'), forVitest.text);
  const passed = (pattern: RegExp) => ({ status: 0, output: expect.stringMatching(pattern) });
  expect(node(join(ROOT, 'node_modules/vitest/vitest.mjs'), 'run', '--no-color')).toEqual(passed(/Tests +1 passed/));
  expect(node('--test', '--test-reporter=tap', ...files)).toEqual(passed(/# pass 1\n/));
});

test('JSON samples parse', () => {
  for (const { id, text } of samplesIn(['json'])) expect.soft(() => JSON.parse(text), id).not.toThrow();
});

/** The first keys of files for Traefik, Prometheus, Compose and Kubernetes. */
const FOREIGN_KEYS = ['http', 'entryPoints', 'groups', 'scrape_configs', 'rule_files', 'services', 'apiVersion'];

/** What a part of a config may take for granted. */
const REST: [path: string[], value: unknown][] = [
  [['upstream'], 'http://127.0.0.1:3000'],
  [['publicUrl'], 'https://api.example.com'],
  [['settings'], 'memory'],
  [['auth'], { issuer: 'https://login.example.com/', audience: 'api', firstParty: [] }],
  [['policy', 'user'], parse('[{ limit: 100, per: 1m }, { limit: 100000, unit: tokens, per: 1d }]')],
];

const environmentFor = (text: string) =>
  Object.fromEntries(
    [...text.matchAll(/\$\{(\w+)/g)].map(([, name]) => [
      name,
      /URL$/.test(name) ? 'https://a.example' : name.replaceAll('_', '').padEnd(32, 'x'),
    ]),
  );

function completed(text: string, without?: string): string {
  const document = parseDocument(text);
  for (const [path, value] of REST) if (path[0] !== without && !document.hasIn(path)) document.setIn(path, value);
  return String(document);
}

async function expectConfigs(yaml: Sample[]) {
  const validate = new Ajv({ allowUnionTypes: true, formats: { uri: URL.canParse } }).compile(configJsonSchema());
  for (const { id, text } of yaml) {
    const document = parseDocument(text);
    expect.soft(document.errors, id).toEqual([]);
    if (document.errors.length > 0 || FOREIGN_KEYS.some((key) => document.has(key))) continue;
    const check = async (config: string) => {
      await loadConfig(configFile(config), environmentFor(text));
      return validate(parse(config, { merge: true })) ? 'valid' : validate.errors;
    };
    // A gateway that proxies nothing has no upstream.
    const verdict = await check(completed(text)).catch((error) =>
      check(completed(text, 'upstream')).catch(() => error.message),
    );
    expect.soft(verdict, id).toBe('valid');
  }
}

test('YAML samples are configs or parts of one, to the loader and to the JSON Schema', () =>
  expectConfigs(samplesIn(['yaml'])));

test.for(RELEASED)("so are those of version %s's manual, after the changelog's steps", (version) => {
  // The step to 0.2.0: each plan must name every unit that the default limits.
  const upgraded = (text: string) =>
    text.replace('pro: { user: [{ limit: 1000, per: 1m }', '$&, { unit: tokens, limit: unlimited }');
  const yaml = releasedSamples(version, 'yaml');
  return expectConfigs(version === '0.1' ? yaml.map((one) => ({ ...one, text: upgraded(one.text) })) : yaml);
});

test('command lines name real commands and options', async () => {
  const inline = pages.flatMap((page) =>
    tokensOf(page).flatMap((token) => (token.type === 'codespan' ? token.text : [])),
  );
  const typed = samplesIn(['sh', 'console']).flatMap(({ lang, text }) => {
    const lines = text.replaceAll('\\\n', ' ').split('\n');
    return lang === 'sh' ? lines : lines.filter((line) => line.startsWith('$ '));
  });
  const calls = [...inline, ...typed].flatMap((line) =>
    [...line.matchAll(/(?:^|[$|&;] |npx )(?:\w+=\S+ )*grantquota +([^|&;#]+)/g)].map(([, rest]) => rest.trim()),
  );
  expect(calls).toContain('key create ann writer');

  const helps = new Map<string, string>();
  for (const call of new Set(calls)) {
    const [command = ''] = /^key (create|list|delete)|^[a-z][\w-]*/.exec(call) ?? [];
    if (!helps.has(command))
      helps.set(command, (await runCli([...command.split(' '), '--help'].filter(Boolean))).stdout);
    const help = helps.get(command) ?? '';
    expect.soft(help, call).toContain(`Usage: grantquota ${command}`);
    const optionsIn = (text: string) => text.match(/(?<=^|[\s[])--?[a-z][\w-]*/gi) ?? [];
    expect.soft(optionsIn(help), call).toEqual(expect.arrayContaining(optionsIn(call)));
  }
});

test('relative links and their anchors resolve', () => {
  function anchorsOf(page: string): string[] {
    const slugger = new GithubSlugger();
    const plain = (heading: string) => heading.replace(/\]\([^)]*\)/g, '');
    return tokensOf(page).flatMap((token) => (token.type === 'heading' ? slugger.slug(plain(token.text)) : []));
  }
  const links = pages.flatMap((page) =>
    tokensOf(page).flatMap((token) => ('href' in token && !URL.canParse(token.href) ? { page, href: token.href } : [])),
  );
  expect(links).toContainEqual({ page: 'README.md', href: 'docs/start/concepts.md' });
  const broken = links.filter(({ page, href }) => {
    const [path, anchor] = decodeURI(href).split('#');
    const target = path ? join(dirname(page), path) : page;
    return !existsSync(join(ROOT, target)) || (anchor && target.endsWith('.md') && !anchorsOf(target).includes(anchor));
  });
  expect(broken).toEqual([]);
});

test("the compose file's config passes check with the variables that it is given, none of which has a default", async () => {
  const compose = read('deploy/compose/compose.yaml');
  const { environment } = parse(compose).services.gateway;
  for (const [name, value] of Object.entries(environment)) expect(value).toContain(`\${${name}:?`);
  const config = join(ROOT, 'deploy/compose/config/grantquota.yaml');
  const { code, stderr } = await runCli(['check', '--config', config], { env: environmentFor(compose) });
  expect({ code, stderr }).toEqual({ code: 0, stderr: '' });
});
