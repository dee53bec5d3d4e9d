// Tests import src/, which needs the account page's script as it is now.
import '../../scripts/bundle-page-script.js';
import { makePostgresTemplate } from './postgres.ts';
import { findProgram, installHint, installProgram, PROGRAMS, type Program } from './programs.ts';

/** Runs once before all tests. What it returns runs after them. */
export default async function setup(): Promise<(() => void) | undefined> {
  installPrograms();
  return findProgram('postgres') ? makePostgresTemplate() : undefined;
}

/** Tests skip without their program, except in CI, where nothing may be skipped. */
function installPrograms(): void {
  const missing = (Object.keys(PROGRAMS) as Program[]).flatMap((program) => {
    if (findProgram(program)) return [];
    console.log(`Installing ${program} for the tests`);
    const failures = installProgram(program);
    if (findProgram(program)) return [];
    return [...failures, `${program} is missing. Install it with: ${installHint(program)}`];
  });
  if (missing.length === 0) return;
  if (process.env.CI === 'true') throw new Error(missing.join('\n'));
  console.warn(`${missing.join('\n')}\nTests that need a missing program will be skipped.`);
}
