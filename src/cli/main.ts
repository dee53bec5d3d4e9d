#!/usr/bin/env node
import { createRequire } from 'node:module';
import { Command, InvalidArgumentError, Option } from 'commander';
import { QuotaError } from '../common/errors.ts';
import { ConfigError } from '../config/error.ts';
import { loadConfig } from '../config/load.ts';
import { SupportError } from './admin-backend.ts';
import { describeConfig } from './check.ts';
import { init } from './init.ts';
import type { SupportOptions } from './support.ts';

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
  .action(async ({ config }: FileOptions) => {
    await init(config);
    console.log(`Wrote ${config}. Put in your upstream and issuer, then see its limits with \`grantquota check\`.`);
  });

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
  .command('schema')
  .description("print the config file's JSON Schema, for editors")
  .action(async () => {
    const { configJsonSchema } = await import('../config/json-schema.ts');
    console.log(JSON.stringify(configJsonSchema(), null, 2));
  });

supportCommand('usage <user>', "print a user's limits, agents and use")
  .option('--plan <name>', "the user's plan (default: that of their agents' last call)")
  .action(async (user: string, options: SupportOptions) => (await import('./support.ts')).usage(user, options));

supportCommand('share <user> <agent> <share>', 'set the share of an agent, such as 25%, or "default"').action(
  async (user: string, agent: string, share: string, options: SupportOptions) =>
    (await import('./support.ts')).share(user, agent, share, options),
);

supportCommand('pause <user> <agent>', "refuse an agent's calls for a user").action(
  async (user: string, agent: string, options: SupportOptions) =>
    (await import('./support.ts')).setPaused(user, agent, true, options),
);

supportCommand('resume <user> <agent>', 'end a pause').action(
  async (user: string, agent: string, options: SupportOptions) =>
    (await import('./support.ts')).setPaused(user, agent, false, options),
);

supportCommand('forget <user>', "erase a user's settings, history and counters")
  .option('--yes', 'confirm it, since it cannot be undone')
  .action(async (user: string, options: SupportOptions) => (await import('./support.ts')).forget(user, options));

function supportCommand(nameAndArguments: string, summary: string): Command {
  return program
    .command(nameAndArguments)
    .description(summary)
    .addOption(configOption)
    .option('--tenant <id>', "the user's tenant")
    .option('--json', 'print JSON');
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
  if (!(error instanceof ConfigError || error instanceof QuotaError || error instanceof SupportError)) throw error;
  program.error(error.message);
}
