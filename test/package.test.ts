import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:https';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { promisify } from 'node:util';
import { publint } from 'publint';
import { minVersion, satisfies } from 'semver';
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { configJsonSchema } from '../src/config/json-schema.ts';
import { samplesOf } from './support/manual.ts';
import { NO_TOKENS } from './support/providers/bill.ts';
import { mockProviders, PROVIDER_KEY } from './support/providers/server.ts';
import { freePort } from './support/server.ts';
import { EVENTUALLY } from './support/shared-stores.ts';
import { makeCertificates } from './support/tls.ts';

vi.setConfig({ testTimeout: 300_000, hookTimeout: 300_000 });

const ROOT = fileURLToPath(new URL('..', import.meta.url));
const readJson = (...path: string[]) => JSON.parse(readFileSync(join(...path), 'utf8'));

const manifest = readJson(ROOT, 'package.json');
const peers = Object.keys(manifest.peerDependencies);
const entries = Object.keys(manifest.exports)
  .filter((subpath) => !subpath.endsWith('.json'))
  .map((subpath) => `grantquota${subpath.slice(1)}`);
/** Only an adapter that is named after a framework may need it. */
const standalone = entries.filter((entry) => !peers.includes(entry.replace('grantquota/', '')));

const work = mkdtempSync(join(tmpdir(), 'grantquota-package-'));
const source = join(work, 'source');
const tarball = join(work, `grantquota-${manifest.version}.tgz`);

const settings = { npm_config_prefer_offline: 'true', npm_config_audit: 'false', npm_config_fund: 'false' };
// Inside a git hook, GIT_DIR and its like would turn these commands on the checkout itself.
const inherited = Object.entries(process.env).filter(([name]) => !/^(GIT_|NODE_PATH$|OPENAI_)/.test(name));
const env = { ...Object.fromEntries(inherited), ...settings };

async function run(cwd: string, command: string, ...args: string[]): Promise<string> {
  const { stdout } = await promisify(execFile)(command, args, { cwd, env }).catch((error) => {
    throw new Error(`${error.message}${error.stdout}`);
  });
  return stdout;
}

// Packing empties dist/, which other tests are using, so it happens in a copy.
beforeAll(async () => {
  const files = await run(ROOT, 'git', 'ls-files', '-z', '--cached', '--others', '--exclude-standard');
  for (const file of files.split('\0')) {
    if (file && existsSync(join(ROOT, file))) cpSync(join(ROOT, file), join(source, file));
  }
  const author = ['-c', 'user.name=test', '-c', 'user.email=test@example.com', '-c', 'commit.gpgSign=false'];
  await run(source, 'git', 'init');
  await run(source, 'git', 'add', '.');
  await run(source, 'git', ...author, 'commit', '--quiet', '--message', 'Snapshot');

  symlinkSync(join(ROOT, 'node_modules'), join(source, 'node_modules'), 'junction');
  mkdirSync(join(source, 'dist'));
  writeFileSync(join(source, 'dist/stale.js'), '');
  await run(source, 'npm', 'pack', '--pack-destination', work);
});

afterAll(() => rmSync(work, { recursive: true, force: true }));

test('publint has nothing to say about the tarball', async () => {
  const { messages } = await publint({ pack: { tarball: new Uint8Array(readFileSync(tarball)).buffer }, strict: true });
  expect(messages).toEqual([]);
});

test('the tarball has a fresh build and the manual, and nothing else', async () => {
  const files = (await run(work, 'tar', '-tzf', tarball)).trim().split('\n');
  const top = new Set(files.map((file) => file.split('/')[1]));
  expect([...top].sort()).toEqual([
    'CHANGELOG.md',
    'LICENSE',
    'README.md',
    'SECURITY.md',
    'dist',
    'docs',
    'package.json',
  ]);
  expect(files).not.toContain('package/dist/stale.js');
  expect(files).toContain('package/dist/THIRD-PARTY-LICENSES.md');
});

test('five commands of the manual give a user $20 a month, and each of two agents half', async () => {
  // At $0.15 and $0.60 for a million, each call costs $5.
  const tokens = { ...NO_TOKENS, fresh: 20_000_000, visible: 3_333_333 };
  const { pem, files, remove } = makeCertificates();
  onTestFinished(remove);
  const provider = createServer(
    pem,
    mockProviders(() => ({ pieces: ['Hello from the model.'], tokens })),
  );
  await once(provider.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => provider.close().closeAllConnections());

  const [folder, port] = [join(work, 'budget'), await freePort()];
  mkdirSync(folder);
  const [commands, [call, usage]] = samplesOf('docs/start/model-budget.md').map(({ text }) =>
    text
      .replace('/path/to', work)
      .replace('--provider openai', `$& --upstream https://127.0.0.1:${provider.address().port}`)
      .replace('your-key', `${PROVIDER_KEY} NODE_EXTRA_CA_CERTS=${files.ca}`)
      .replace('8080', port)
      .split(/(?<!\\)\n/),
  );
  const type = (command) => run(folder, 'bash', '-c', command);
  expect(commands).toHaveLength(5);
  const printed = [];
  for (const command of commands.slice(0, 4)) printed.push((await type(command)).trim());
  // Other tests run at the same time, so this one cannot have the usual ports.
  const config = join(folder, 'grantquota.yaml');
  writeFileSync(config, `${readFileSync(config, 'utf8').replace('127.0.0.1:8080', `127.0.0.1:${port}`)}admin: off\n`);
  const gateway = spawn('bash', ['-c', commands[4]], { cwd: folder, env, detached: true });
  onTestFinished(() => void process.kill(-gateway.pid, 'SIGKILL'));
  let log = '';
  gateway.stdout.on('data', (text) => (log += text));
  await expect.poll(() => log, EVENTUALLY).toContain('"listening"');

  const [writer, researcher] = printed.slice(2);
  const callWith = (key) => type(`KEY=${key}; ${call}`);
  expect(await callWith(writer)).toContain('Hello from the model.');
  // The command reads the gateway's last save.
  await expect.poll(() => type(usage), EVENTUALLY).toMatch(/\$20 +\$0 +\$5 .*writer +active +50% +\$5\/\$10/s);
  expect(await callWith(writer)).toContain('Hello from the model.');
  expect(await callWith(writer)).toMatch(/"status":429.*\$10/);
  for (let i = 0; i < 2; i++) expect(await callWith(researcher)).toContain('Hello from the model.');
  expect(await callWith(researcher)).toContain('"status":429');
  expect(await callWith('wrong')).toMatch(/"status":401.*not known/);
});

describe('installed in an empty folder', () => {
  const app = join(work, 'app');
  const install = (...specs: string[]) => run(app, 'npm', 'install', ...specs);
  const asTested = (name: string) => `${name}@${manifest.devDependencies[name] ?? manifest.peerDependencies[name]}`;

  function node(file: string, code: string): Promise<string> {
    writeFileSync(join(app, file), code);
    return run(app, process.execPath, file);
  }

  async function expectUsable(names: string[]) {
    const report = (load: string) => `for (const name of ${JSON.stringify(names)}) {
      if (Object.keys(${load}(name)).length > 0) console.log(name);
    }`;
    expect(await node('import.mjs', report('await import'))).toBe(`${names.join('\n')}\n`);
    expect(await node('require.cjs', report('require'))).toBe(`${names.join('\n')}\n`);

    const code = `${names.map((name, index) => `export * as entry${index} from '${name}';`).join('\n')}
      import { createQuotas } from 'grantquota';
      // @ts-expect-error If the types had decayed to any, this would pass.
      createQuotas({ policy: { user: 100 } });`;
    const files = ['types.mts', 'types.cts'];
    for (const file of files) writeFileSync(join(app, file), code);
    const compilerOptions = { strict: true, module: 'nodenext', types: ['node'], noEmit: true, skipLibCheck: false };
    writeFileSync(join(app, 'tsconfig.json'), JSON.stringify({ compilerOptions, files }));
    expect(await run(app, process.execPath, join(ROOT, 'node_modules/typescript/bin/tsc'))).toBe('');
  }

  beforeAll(async () => {
    mkdirSync(app);
    writeFileSync(join(app, 'package.json'), '{}');
    await install(tarball, asTested('@types/node'));
  });

  test('the repository gives the same files and command as the tarball', async () => {
    const other = join(work, 'from-repository');
    mkdirSync(other);
    writeFileSync(join(other, 'package.json'), '{}');
    await run(other, 'npm', 'install', `git+${pathToFileURL(source)}`);
    const installed = [app, other].map((folder) => join(folder, 'node_modules/grantquota'));
    expect(await run(work, 'diff', '-r', '-x', 'node_modules', ...installed)).toBe('');
    expect(await run(other, 'npx', '--no', '--', 'grantquota', '--version')).toBe(`${manifest.version}\n`);
  });

  test('the demo runs', async () => {
    expect(await run(app, 'npx', '--no', 'grantquota', 'demo', '--seconds', '3')).toMatch(/polite/i);
  });

  test('the JSON Schema is there', async () => {
    const printed = await node('schema.cjs', `console.log(JSON.stringify(require('grantquota/config.schema.json')))`);
    expect(JSON.parse(printed)).toEqual(configJsonSchema());
  });

  test('no dependency rules out the oldest Node that the package allows', () => {
    const oldest = minVersion(manifest.engines.node);
    const installed = Object.entries(readJson(app, 'node_modules/.package-lock.json').packages);
    expect(installed.length).toBeGreaterThan(Object.keys(manifest.dependencies).length);
    expect(installed.filter(([, { engines }]) => !satisfies(oldest, engines?.node ?? '*'))).toEqual([]);
  });

  test('with no optional peer, every entry but those of frameworks imports, requires and type-checks', async () => {
    expect(peers.filter((peer) => existsSync(join(app, 'node_modules', peer)))).toEqual(
      // prom-client depends on OpenTelemetry's API.
      peers.filter((peer) => peer in manifest.dependencies || peer === '@opentelemetry/api'),
    );
    await expectUsable(standalone);
  });

  test('with the peers, every entry does', async () => {
    await install(...peers.map(asTested));
    await expectUsable(entries);
  });
});
