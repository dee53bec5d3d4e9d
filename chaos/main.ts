// npm run chaos -- [--seed 7] [--record folder] [stages…]

import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Argument, Command, InvalidArgumentError } from 'commander';
import { check, checkTiming, type Finding } from './checks.ts';
import { checkDeploy } from './deploy/checks.ts';
import { rollingDeploy } from './deploy/stage.ts';
import { killGateway } from './gateway.ts';
import { runStage, type StageName } from './run.ts';
import { STAGES } from './stages.ts';
import { CALLS_PER_SECOND, WORKERS } from './workload.ts';

const GATEWAYS = { gateway: 'redis', 'gateway-postgres': 'postgres' } as const;
const DEPLOYS = { deploy: 'redis', 'deploy-postgres': 'postgres' } as const;
const ALL = [STAGES, DEPLOYS, GATEWAYS].flatMap(Object.keys);

function seedOf(text: string): number {
  if (!/^\d{1,6}$/.test(text)) throw new InvalidArgumentError('It must be a whole number below a million.');
  return Number(text);
}

const command = new Command('chaos')
  .addArgument(new Argument('[stages...]', 'what to run').choices(ALL).default(ALL, 'all'))
  .option('--seed <number>', 'picks the calls and the lengths of the faults', seedOf, Date.now() % 1e6)
  .option('--record <folder>', 'where to save the record of each stage')
  .parse();
const [names] = command.processedArgs as [string[]];
const { seed, record: folder } = command.opts<{ seed: number; record?: string }>();

let broken = 0;

function report(title: string, findings: readonly Finding[]): void {
  console.log(`\n${title}`);
  for (const { promise, kept, seen } of findings)
    console.log(`  ${kept ? 'ok  ' : 'FAIL'}  ${promise.padEnd(68)} ${seen}`);
  broken += findings.filter(({ kept }) => !kept).length;
}

async function save(name: string, record: object): Promise<void> {
  if (folder === undefined) return;
  await mkdir(folder, { recursive: true });
  await writeFile(join(folder, `${name}.json`), JSON.stringify(record));
}

console.log(`Seed ${seed}. Under faults, ${WORKERS} processes make about ${CALLS_PER_SECOND} calls a second each.`);
const gateways = new Map<string, Promise<Finding[]>>();
for (const [name, store] of Object.entries(GATEWAYS)) {
  if (names.includes(name)) gateways.set(name, (await killGateway(store)).findings);
}
for (const name of names.filter((name): name is StageName => name in STAGES)) {
  const record = await runStage(name, seed);
  report(name, [...check(record), ...checkTiming(record)]);
  await save(name, record);
}
for (const [name, store] of Object.entries(DEPLOYS).filter(([name]) => names.includes(name))) {
  const record = await rollingDeploy(store, seed);
  report(name, checkDeploy(record));
  await save(name, record);
}
for (const [name, findings] of gateways) report(name, await findings);
console.log(broken === 0 ? '\nEvery promise was kept.' : `\nBroken: ${broken}.`);
process.exitCode = broken === 0 ? 0 : 1;
