import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';

/** An empty folder that goes away when the test ends. */
export function scratchFolder(): string {
  const folder = mkdtempSync(join(tmpdir(), 'grantquota-'));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

/** Saves a grantquota.yaml in a folder of its own, and returns its path. */
export function configFile(content: string | Uint8Array): string {
  const file = join(scratchFolder(), 'grantquota.yaml');
  writeFileSync(file, content);
  return file;
}
