import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, mkdtempSync, renameSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

/** The release that the present code must be able to run beside. */
export const EARLIER_COMMIT = '0d191f2';

export const CHECKOUT = fileURLToPath(new URL('../..', import.meta.url));

/** The folder of the earlier release. The first call builds it from git's history, with this checkout's packages. */
export function buildEarlierRelease(): string {
  const folder = join(CHECKOUT, '.programs', `grantquota-${EARLIER_COMMIT}`);
  if (existsSync(folder)) return folder;
  mkdirSync(join(CHECKOUT, '.programs'), { recursive: true });
  // It gets its name only once it is whole.
  const building = mkdtempSync(`${folder}-`);
  const archive = execFileSync('git', ['archive', EARLIER_COMMIT], { cwd: CHECKOUT, maxBuffer: 2 ** 28 });
  execFileSync('tar', ['-x'], { cwd: building, input: archive });
  symlinkSync('../../node_modules', join(building, 'node_modules'));
  execFileSync('npm', ['run', '--silent', 'build'], { cwd: building, stdio: 'inherit' });
  renameSync(building, folder);
  return folder;
}
