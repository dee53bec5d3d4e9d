// The environment variables that narrow a run. run.js lists them.

import { mkdirSync } from 'node:fs';
import { resolve } from 'node:path';

/** Those of `names` that a variable lists, or all of them if it is not set. `known` is all that it may list. */
export function chosen(variable, names, known = names) {
  const listed = process.env[variable]?.split(',') ?? known;
  const unknown = listed.find((name) => !known.includes(name));
  if (unknown !== undefined) throw new Error(`${variable} has "${unknown}"; it may list ${known.join(', ')}`);
  return names.filter((name) => listed.includes(name));
}

export function numberFrom(variable, fallback) {
  if (process.env[variable] === undefined) return fallback;
  const value = Number(process.env[variable]);
  if (!(value > 0)) throw new Error(`${variable} must be a number above 0`);
  return value;
}

/** Whether CASES picks the case with this title. The commas in its numbers are left out, as in `100000 users`. */
export function isChosenCase(title) {
  return new RegExp(process.env.CASES ?? '').test(title.replace(/(?<=\d),(?=\d)/g, ''));
}

/** Where to save the CPU profile of a run, if PROFILE names a folder. */
export function profilePath(...labels) {
  if (!process.env.PROFILE) return undefined;
  mkdirSync(process.env.PROFILE, { recursive: true });
  return resolve(process.env.PROFILE, `${labels.join('-').replace(/[^\w-]+/g, '_')}.cpuprofile`);
}
