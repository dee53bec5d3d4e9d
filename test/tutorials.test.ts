// Follows each tutorial as a reader would. In a tutorial, an `sh` block installs packages, a block that starts with a
// file's name in a comment is that file, and a `console` block has commands with their output, where … is any text.
import { execFile } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { major } from 'semver';
import { describe, expect, onTestFinished, test } from 'vitest';
import { BIN } from './support/cli.ts';
import { scratchFolder } from './support/files.ts';
import { linkPackage, read, tokensOf } from './support/manual.ts';
import { freePort, startServer } from './support/server.ts';

/** Starts a Node program that runs until the test ends, and waits for it to print `ready`. */
async function serve(cwd: string, args: string[], ready: RegExp): Promise<void> {
  const server = await startServer(process.execPath, args, { cwd, ready, env: {} });
  onTestFinished(() => server.stop());
}

/** Links the packages that the commands name, and no others, so that the test needs no network. */
function install(folder: string, commands: string): void {
  const [, names] = /^npm init -y\nnpm install (.+)$/.exec(commands);
  const [tarball, ...others] = names.split(' ');
  expect(tarball).toBe(`/path/to/grantquota-${JSON.parse(read('package.json')).version}.tgz`);
  linkPackage(folder, 'grantquota');
  for (const other of others) {
    const [name, wanted] = other.split(/(?!^)@/);
    if (wanted) expect(major(JSON.parse(read(`node_modules/${name}/package.json`)).version)).toBe(Number(wanted));
    linkPackage(folder, name);
  }
}

function patternOf(shown: string): string {
  const escaped = shown.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&');
  return escaped.replace(/^…$/gm, '[^]*').replaceAll('…', '.*');
}

/** Runs each command and compares its output. A command that says that it is listening is left running. */
async function runCommands(cwd: string, block: string): Promise<void> {
  for (const step of block.split(/^\$ /m).slice(1)) {
    const [command, ...shown] = step.trimEnd().split('\n');
    const [, program, rest] = /^(node|npx grantquota) (.+)/.exec(command);
    const args = [...(program === 'node' ? [] : [BIN]), ...rest.split(' ')];
    const pattern = `^${patternOf(shown.join('\n'))}\n`;
    if (/listening/i.test(pattern)) {
      await serve(cwd, args, new RegExp(pattern));
    } else {
      const { stdout, stderr } = await promisify(execFile)(process.execPath, args, { cwd, env: {} });
      expect(stdout + stderr, command).toMatch(new RegExp(`${pattern}$`));
    }
  }
}

/** `browse` does what the tutorial asks the reader to do at a link to their own server. */
async function follow(page: string, browse?: (url: string) => Promise<void>): Promise<void> {
  const folder = scratchFolder();
  const ports = { 3000: await freePort(), 8080: await freePort() };
  const onFreePorts = (text: string) => text.replace(/\b(3000|8080)\b/g, (port) => ports[port]);
  for (const token of tokensOf(page)) {
    if (token.type === 'link' && token.href.startsWith('http://127.0.0.1')) await browse(onFreePorts(token.href));
    if (token.type !== 'code') continue;
    const text = onFreePorts(token.text);
    if (token.lang === 'sh') install(folder, text);
    else if (token.lang === 'console') await runCommands(folder, text);
    else writeFileSync(join(folder, /^(?:\/\/|#) (\S+)\n/.exec(text)[1]), text);
  }
}

describe('a tutorial prints what it shows', () => {
  test('for the library', () =>
    follow('docs/start/library.md', async (login) => {
      const signedIn = await fetch(login, { redirect: 'manual' });
      const page = new URL(signedIn.headers.get('location'), login);
      const cookie = signedIn.headers.get('set-cookie').split(';')[0];
      expect(await (await fetch(page, { headers: { cookie } })).text()).toMatch(/helper.*Pause/s);
      expect((await fetch(page, { headers: { 'x-api-key': 'runaway-key' } })).status).toBe(403);
      const paused = await fetch(`${page}/api/pause`, {
        method: 'POST',
        headers: { cookie, 'content-type': 'application/json' },
        body: JSON.stringify({ agent: 'helper' }),
      });
      expect(paused.status).toBe(204);
    }));

  test('for the gateway', () => follow('docs/start/gateway.md'));

  test('for MCP', () => follow('docs/start/mcp.md'));
});
