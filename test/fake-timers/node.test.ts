import { spawnSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';

test.each(['fake', 'real'])("node:test's mock timers work, if timers are %s during the import", (atImport) => {
  const args = ['--test-reporter=tap', fileURLToPath(new URL('node.js', import.meta.url)), atImport];
  const { status, stdout } = spawnSync(process.execPath, args, { encoding: 'utf8', timeout: 50_000 });
  expect(stdout).toContain('# pass 12\n');
  expect(status).toBe(0);
});
