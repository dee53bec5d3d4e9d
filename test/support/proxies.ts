import { cpSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { vi } from 'vitest';
import { findProgram } from './programs.ts';
import { freePort, startServer } from './server.ts';

export const PROXIES = ['nginx', 'caddy', 'traefik'] as const;
export type ProxyName = (typeof PROXIES)[number];

const COMMANDS = {
  // One process, so that killing it leaves no worker behind.
  nginx: { args: ['-p', '.', '-c', 'nginx.conf', '-g', 'daemon off; master_process off;'], ready: /event method/ },
  caddy: { args: ['run'], ready: /serving initial configuration/ },
  traefik: { args: ['--configFile=traefik.yaml'], ready: /Starting provider/ },
};

/** Runs a real proxy on its files in deploy/, with only the ports changed. The gateway must be listening. */
export async function startProxy(name: ProxyName, ports: { gateway: number; application: number }) {
  const port = await freePort();
  const actual: Record<string, number> = { 8000: port, 8080: ports.gateway, 3000: ports.application };
  const folder = mkdtempSync(join(tmpdir(), `grantquota-${name}-`));
  cpSync(new URL(`../../deploy/${name}`, import.meta.url), folder, { recursive: true });
  for (const file of readdirSync(folder, { withFileTypes: true }).filter((entry) => entry.isFile())) {
    const path = join(folder, file.name);
    const text = readFileSync(path, 'utf8').replace(/(?<=:)(?:8000|8080|3000)\b/g, (written) => `${actual[written]}`);
    writeFileSync(path, text);
  }

  const { args, ready } = COMMANDS[name];
  // Caddy saves its state under these.
  const homes = [`XDG_CONFIG_HOME=${folder}`, `XDG_DATA_HOME=${folder}`];
  const server = await startServer('env', [...homes, findProgram(name) ?? name, ...args], { ready, cwd: folder });
  const url = `http://127.0.0.1:${port}`;
  // Traefik listens before it has read its routes.
  await vi.waitUntil(
    () =>
      fetch(`${url}/_quota/health`).then(
        ({ ok }) => ok,
        () => false,
      ),
    20_000,
  );
  return { url, stop: () => server.stop().then(() => rmSync(folder, { recursive: true, force: true })) };
}
