import { execFileSync } from 'node:child_process';
import {
  accessSync,
  constants,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  renameSync,
  symlinkSync,
} from 'node:fs';
import { delimiter, join } from 'node:path';
import { fileURLToPath } from 'node:url';

interface Packages {
  /** The conda-forge package that has the program, if one does. */
  readonly conda?: string;
  /** The Debian package that has the program, if one does. */
  readonly apt?: string;
  /** Where that package has the program, if it is only to be unpacked: installing it would start a system service. */
  readonly unpack?: string;
}

/** Every program that tests run, by the name of its command. */
export const PROGRAMS = {
  'redis-server': { conda: 'redis-server', apt: 'redis-server' },
  'valkey-server': { conda: 'valkey-server' },
  // It does not run as root, and another user may not reach what root installs in this checkout.
  postgres: process.getuid?.() === 0 ? { apt: 'postgresql' } : { conda: 'postgresql', apt: 'postgresql' },
  pgbouncer: { apt: 'pgbouncer' },
  chromium: { apt: 'chromium' },
  nginx: { apt: 'nginx', unpack: 'usr/sbin' },
  caddy: { apt: 'caddy', unpack: 'usr/bin' },
  traefik: { conda: 'traefik' },
} satisfies Record<string, Packages>;

export type Program = keyof typeof PROGRAMS;

const HOME = fileURLToPath(new URL('../../.programs', import.meta.url));

/** Where the program is, on PATH, in .programs/ or where Debian puts it. */
export function findProgram(program: Program): string | undefined {
  return onPath(program) ?? executable(join(HOME, program, 'bin', program)) ?? offPath(program);
}

/** Debian puts some servers in folders that are not on a user's PATH. */
function offPath(program: Program): string | undefined {
  const root = '/usr/lib/postgresql';
  const versions = existsSync(root) ? readdirSync(root).map((version) => join(root, version, 'bin')) : [];
  return ['/usr/sbin', ...versions].map((folder) => join(folder, program)).find(executable);
}

/** The commands with which a person could install the program. */
export function installHint(program: Program): string {
  const { conda, apt }: Packages = PROGRAMS[program];
  const commands = [
    conda && `micromamba create -y -p .programs/${program} --override-channels -c conda-forge ${conda}`,
    apt && `sudo apt-get install ${apt}`,
  ];
  return commands.filter(Boolean).join('\n  or: ');
}

/** Tries each installer that this machine has, until the program is there. Returns what went wrong on the way. */
export function installProgram(program: Program): string[] {
  const { conda, apt, unpack }: Packages = PROGRAMS[program];
  const installers: (() => void)[] = [];
  if (conda && onPath('micromamba')) installers.push(() => installFromConda(program, conda));
  if (apt && onPath('apt-get')) {
    if (unpack) installers.push(() => unpackFromApt(program, apt, unpack));
    else if (process.getuid?.() === 0) installers.push(() => installFromApt(apt));
  }
  const failures: string[] = [];
  for (const install of installers) {
    if (findProgram(program)) break;
    try {
      install();
    } catch (error) {
      failures.push((error as Error).message);
    }
  }
  return failures;
}

/**
 * Installs into a folder of its own and then links it into place in one step, so that neither a second run nor an
 * interrupted one ever leaves half a program. The folder stays where it is, because conda writes its path into files.
 */
function installFromConda(program: Program, name: string): void {
  mkdirSync(HOME, { recursive: true });
  const folder = mkdtempSync(join(HOME, `${program}-`));
  const prefix = join(folder, 'env');
  run('micromamba', ['create', '-y', '-q', '-p', prefix, '--override-channels', '-c', 'conda-forge', name]);
  symlinkSync(prefix, join(folder, 'link'));
  renameSync(join(folder, 'link'), join(HOME, program));
}

/** Runs none of the package's scripts, and links it into place in one step. */
function unpackFromApt(program: Program, name: string, bin: string): void {
  mkdirSync(HOME, { recursive: true });
  const folder = mkdtempSync(join(HOME, `${program}-`));
  aptGet(['download', name], folder);
  run('dpkg-deb', ['--extract', ...readdirSync(folder), 'root'], folder);
  symlinkSync(join('root', bin), join(folder, 'bin'));
  symlinkSync(folder, join(folder, 'link'));
  renameSync(join(folder, 'link'), join(HOME, program));
}

function installFromApt(name: string): void {
  aptGet(['-o', 'DPkg::Lock::Timeout=300', 'install', '-y', '--no-install-recommends', name]);
}

function aptGet(args: string[], cwd?: string): void {
  try {
    run('apt-get', args, cwd);
  } catch {
    // A fresh machine has no package lists, or stale ones.
    run('apt-get', ['update']);
    run('apt-get', args, cwd);
  }
}

function run(command: string, args: string[], cwd?: string): void {
  const env = { ...process.env, DEBIAN_FRONTEND: 'noninteractive' };
  execFileSync(command, args, { cwd, env, stdio: ['ignore', 'ignore', 'pipe'], timeout: 600_000 });
}

function onPath(command: string): string | undefined {
  const folders = (process.env.PATH ?? '').split(delimiter).filter(Boolean);
  return folders.map((folder) => join(folder, command)).find(executable);
}

function executable(path: string): string | undefined {
  try {
    accessSync(path, constants.X_OK);
    return path;
  } catch {
    return undefined;
  }
}
