// The time that a fresh process takes to import the package's root.

import { execFile } from 'node:child_process';
import { basename, dirname } from 'node:path';
import { promisify } from 'node:util';
import { chosen, numberFrom, profilePath } from './environment.js';
import { inRounds, LABELS, list, median } from './figures.js';

const PACKAGES = { grantquota: 'grantquota', flexible: 'rate-limiter-flexible' };

async function importOnce(name) {
  const script = `const start = performance.now(); await import('${PACKAGES[name]}'); console.log(performance.now() - start)`;
  const profile = profilePath('import', name);
  const flags = profile ? ['--cpu-prof', '--cpu-prof-dir', dirname(profile), '--cpu-prof-name', basename(profile)] : [];
  const args = [...flags, '--input-type=module', '--eval', script];
  const { stdout } = await promisify(execFile)('node', args, { cwd: new URL('..', import.meta.url) });
  return Number.parseFloat(stdout);
}

/** The median of as many processes as can be started in turn within DURATION. */
async function importMs(name) {
  const timesMs = [];
  const endMs = performance.now() + 1000 * numberFrom('DURATION', 1);
  do timesMs.push(await importOnce(name));
  while (performance.now() < endMs);
  return median(timesMs);
}

export async function importTime() {
  const names = chosen('CONTENDERS', Object.keys(PACKAGES), Object.keys(LABELS));
  const times = new Map([...(await inRounds(names, importMs))].map(([name, values]) => [name, median(values)]));
  list('Importing the package in a fresh process', {
    ...Object.fromEntries(names.map((name) => [`${LABELS[name]}, ms`, times.get(name)])),
    ...(times.size === 2 && { 'times as long as the peer': times.get('grantquota') / times.get('flexible') }),
  });
}
