#!/usr/bin/env node
import { createRequire } from 'node:module';
import { Command, InvalidArgumentError, Option } from 'commander';
import { QuotaError } from '../common/errors.ts';
import { ConfigError } from '../config/error.ts';
import { loadConfig } from '../config/load.ts';
import { originSchema } from '../identity/schema.ts';
import { describeConfig } from './check.ts';
import { type InitOptions, init, PROVIDERS } from './init.ts';
import { SupportError } from './support/admin-backend.ts';
import { addSupportCommands } from './support/commands.ts';

interface FileOptions {
  readonly config: string;
}

const { version, description } = createRequire(import.meta.url)('../../package.json') as {
  version: string;
  description: string;
};

const program = new Command('grantquota').description(description).version(version);
const configOption = new Option('-c, --config <file>', 'the config file').default('grantquota.yaml');

program
  .command('demo')
  .description('watch a looping agent, a polite agent and their user call a sample API')
  .option('--seconds <n>', 'stop after this long (default: run until Ctrl-C)', parseSeconds)
  .action(async (options: { seconds?: number }) => {
    const { demo } = await import('./demo/demo.ts');
    await demo(options);
  });

program
  .command('init')
  .description('write a commented starter config')
  .addOption(configOption)
  .option('--keys', 'identify agents by keys, with no identity provider')
  .addOption(
    new Option('--provider <name>', 'a monthly budget for calls to its models, with keys').choices(
      Object.keys(PROVIDERS),
    ),
  )
  .option('--upstream <url>', 'where calls go', parseOrigin)
  .action(async (options: InitOptions) => console.log(`Wrote ${options.config}. ${await init(options)}`));

program
  .command('check')
  .description('validate a config and print the limits that result')
  .addOption(configOption)
  .action(async ({ config }: FileOptions) => {
    console.log(`${config} is valid.\n\n${describeConfig(await loadConfig(config))}`);
  });

program
  .command('whoami')
  .description('read a token from standard input, and print its caller and limits, or why it is refused')
  .addOption(configOption)
  .option('--header <name>', 'take the input as the value of this header, such as cookie or x-api-key')
  .action(async (options: FileOptions & { header?: string }) => {
    const { whoami } = await import('./whoami.ts');
    const { accepted, report } = await whoami(options);
    // The user hook may hold connections open, which would keep the process alive.
    process[accepted ? 'stdout' : 'stderr'].write(`${report}\n`, () => process.exit(accepted ? 0 : 1));
  });

program
  .command('serve')
  .description('run the gateway in front of an API')
  .addOption(configOption)
  .action(async ({ config }: FileOptions) => {
    const { serve } = await import('./serve.ts');
    await serve(config);
  });

program
  .command('migrate')
  .description('check every store, and then make or upgrade the tables')
  .addOption(configOption)
  .action(async ({ config }: FileOptions) => {
    const { migrateStores } = await import('./migrate.ts');
    console.log(await migrateStores(await loadConfig(config)));
  });

program
  .command('schema')
  .description("print the config file's JSON Schema, for editors")
  .action(async () => {
    const { configJsonSchema } = await import('../config/json-schema.ts');
    console.log(JSON.stringify(configJsonSchema(), null, 2));
  });

addSupportCommands(program, configOption);

function parseOrigin(text: string): string {
  const { data, error } = originSchema('http://127.0.0.1:3000').safeParse(text);
  if (error) throw new InvalidArgumentError(`It ${error.issues[0]?.message}.`);
  return data;
}

function parseSeconds(text: string): number {
  const seconds = Number(text);
  if (seconds > 0 && seconds <= 86_400) return seconds;
  throw new InvalidArgumentError('It must be a number above 0 and at most 86400, such as 10.');
}

try {
  await program.parseAsync();
} catch (error) {
  // Anything else is a bug, for which the stack trace is wanted.
  const expected = [ConfigError, QuotaError, SupportError, InvalidArgumentError];
  if (!expected.some((kind) => error instanceof kind)) throw error;
  program.error((error as Error).message);
}
