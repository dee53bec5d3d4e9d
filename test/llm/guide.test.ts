import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { createServer as createHttpServer } from 'node:http';
import { createServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { marked } from 'marked';
import { expect, onTestFinished, test } from 'vitest';
import { BIN } from '../support/cli.ts';
import { scratchFolder } from '../support/files.ts';
import { samplesOf, scratchProject } from '../support/manual.ts';
import { billFor, NO_TOKENS } from '../support/providers/bill.ts';
import { mockProviders, PROVIDER_KEY } from '../support/providers/server.ts';
import { freePort } from '../support/server.ts';
import { EVENTUALLY } from '../support/shared-stores.ts';
import { makeCertificates } from '../support/tls.ts';

const fromRoot = (path: string) => fileURLToPath(new URL(`../../${path}`, import.meta.url));

/** Saves each of the guide's files under the name that the text before it gives, and returns its blocks of commands. */
function followGuide(folder: string, replacements: Record<string, string>): string[] {
  let guide = readFileSync(fromRoot('docs/guides/llm.md'), 'utf8')
    .split(/^## /m)
    .find((section) => section.startsWith('In the gateway'));
  guide = guide.replace(new RegExp(Object.keys(replacements).join('|'), 'g'), (address) => replacements[address]);
  const blocks = marked.lexer(guide).filter(({ type }) => type !== 'space');
  return blocks.flatMap((block, index) => {
    if (block.type !== 'code') return [];
    if (block.lang === 'sh') return block.text;
    const [, name] = /`([\w.]+)`:\s*$/.exec(blocks[index - 1].raw);
    writeFileSync(join(folder, name), block.text);
    return [];
  });
}

/** One terminal, in which `npx grantquota` is the built command. All that it starts ends with the test. */
function openShell(cwd: string, env: Record<string, string>) {
  const shell = spawn('bash', { cwd, env: { PATH: process.env.PATH, BIN, ...env }, detached: true });
  onTestFinished(() => void process.kill(-shell.pid, 'SIGKILL'));
  shell.stdin.write('exec 2>&1; npx() { shift; node "$BIN" "$@"; }\n');
  let screen = '';
  shell.stdout.setEncoding('utf8').on('data', (text) => {
    screen += text;
  });
  /** Types commands, and gives what was printed by the time that they had ended and `awaited` had appeared. */
  return async (commands: string, awaited = '') => {
    screen = '';
    shell.stdin.write(`${commands}\necho "<prompt>"\n`);
    for (const text of ['<prompt>', awaited]) await expect.poll(() => screen, EVENTUALLY).toContain(text);
    return screen;
  };
}

test("the guide's application is charged for its call", async () => {
  const tokens = { ...NO_TOKENS, fresh: 1000, visible: 500 };
  const provider = createHttpServer(mockProviders(() => ({ pieces: ['Hello from the model.'], tokens })));
  await once(provider.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => provider.close().closeAllConnections());
  const file = join(scratchProject(), 'app.mjs');
  const [{ text }] = samplesOf('docs/guides/llm.md');
  writeFileSync(file, `${text}\nconsole.log(String((await quotas.usage({ user: 'ann' })).limits[0].used));`);
  const OPENAI_BASE_URL = `http://127.0.0.1:${(provider.address() as AddressInfo).port}/v1`;
  const env = { OPENAI_BASE_URL, OPENAI_API_KEY: PROVIDER_KEY };
  const { stdout } = await promisify(execFile)(process.execPath, [file], { env });
  expect(stdout).toBe(`Hello from the model.\n${billFor('gpt-4o-mini', tokens).microusd}\n`);
});

test('the guide gives each user $20 a month, and each agent half, in front of a provider on https', async () => {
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
  const folder = scratchFolder();
  symlinkSync(fromRoot('node_modules'), join(folder, 'node_modules'), 'junction');
  const [start, run] = followGuide(folder, {
    'https://api.openai.com': `https://127.0.0.1:${(provider.address() as AddressInfo).port}`,
    8080: String(await freePort()),
    3001: String(await freePort()),
  });
  expect(readFileSync(join(folder, 'grantquota.yaml'), 'utf8')).toMatch(/^upstream: https:\/\/127\.0\.0\.1:/m);
  const type = openShell(folder, { OPENAI_API_KEY: PROVIDER_KEY, NODE_EXTRA_CA_CERTS: files.ca });
  const [agent, usage] = run.split('\n');

  await type(start, '"listening"');
  expect(await type(agent)).toContain('Hello from the model.');
  // The command reads the gateway's last save.
  await expect.poll(() => type(usage), EVENTUALLY).toMatch(/\$20 +\$4 +\$5 .*writer +active +50% +\$5\/\$10/s);
  expect(await type(agent)).toContain('Hello from the model.');
  expect(await type(agent)).toMatch(/RateLimitError: 429 .*\$10/);

  await type('echo "second-key ann reader" >> keys.txt');
  expect(await type(`AGENT_KEY=second-key ${agent}`)).toContain('Hello from the model.');
  expect(await type(`AGENT_KEY=wrong-key ${agent}`)).toContain('AuthenticationError: 401');
});
