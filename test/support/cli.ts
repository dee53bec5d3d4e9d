import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { onTestFinished, vi } from 'vitest';

export const BIN = fileURLToPath(new URL('../../dist/cli/main.js', import.meta.url));

/** Starts the built command. It is killed when the test ends, if it is still running. */
export function startCli(args: string[], { cwd, env }: { cwd?: string; env?: Record<string, string> } = {}) {
  const child = spawn(process.execPath, [BIN, ...args], { cwd, env: { ...process.env, ...env } });
  onTestFinished(() => void child.kill('SIGKILL'));
  let stdout = '';
  let stderr = '';
  child.stdout.setEncoding('utf8').on('data', (text) => {
    stdout += text;
  });
  child.stderr.setEncoding('utf8').on('data', (text) => {
    stderr += text;
  });
  return {
    child,
    ended: once(child, 'close').then(([code]) => ({ code, stdout, stderr })),
    /** Waits until what the command has printed matches. */
    printed: (pattern: RegExp) =>
      vi.waitFor(
        () => {
          const match = pattern.exec(stdout);
          if (!match) throw new Error(`nothing matches ${pattern} in:\n${stdout}${stderr}`);
          return match;
        },
        { timeout: 30_000, interval: 20 },
      ),
  };
}

export const runCli = (...args: Parameters<typeof startCli>) => startCli(...args).ended;
