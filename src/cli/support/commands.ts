import { userInfo } from 'node:os';
import { Argument, type Command, Option } from 'commander';
import type { Subject } from '../../policy/target.ts';
import { IDS_BY } from '../../settings/reports/use.ts';
import * as adjustments from './adjustments.ts';
import { parseAmount, parseCount, parseLimit, parseOnce, timeParser } from './arguments.ts';
import * as keys from './keys.ts';
import * as lists from './lists.ts';
import * as reports from './reports.ts';
import * as users from './users.ts';

const ID_HELP = {
  user: "a user, or a machine as '(machine)ID'",
  tenant: "a tenant, or the user's tenant",
  operator: 'an operator',
  agent: "an agent's client id",
} satisfies Record<keyof Subject, string>;

type IdName = keyof typeof ID_HELP;

const TARGET: readonly IdName[] = ['user', 'tenant', 'operator'];
const ANY_ID: readonly IdName[] = [...TARGET, 'agent'];

/** Adds the commands that read and change a gateway's quotas. */
export function addSupportCommands(program: Command, configOption: Option): void {
  function command(usage: string, summary: string, ids: readonly IdName[] = ['tenant'], parent = program): Command {
    const added = parent.command(usage).description(summary).addOption(configOption);
    for (const id of ids) added.option(`--${id} <id>`, ID_HELP[id], parseOnce);
    return added.option('--json', 'print JSON');
  }

  function change(usage: string, summary: string, ids?: readonly IdName[], parent?: Command): Command {
    return command(usage, summary, ids, parent).option(
      '--by <name>',
      'who makes the change, for the audit log',
      osUser(),
    );
  }

  program.commandsGroup('Look at use:');

  command('top', 'print who is heaviest now, loops, and how full the shared pools are').action(reports.top);

  command('usage <user>', "print a user's limits, agents and use").addOption(planOption()).action(users.usage);

  withRange(command('report', 'rank use over a range of time, or export it', ANY_ID), '30d')
    .addOption(new Option('--by <what>', 'what each row is').choices([...Object.keys(IDS_BY), 'time']).default('user'))
    .option('--sort <column>', 'calls (the default), allowed, refused, money or a unit')
    .option('--limit <n>', 'the most rows to print (default: all)', parseCount)
    .addOption(new Option('--csv', 'print CSV').conflicts('json'))
    .action(reports.report);

  withRange(command('demand', 'print what users wanted of the limits in shadow mode'), '7d')
    .option('--plan <name>', "only this plan's limits")
    .option('--size <amount>', "a size to try, such as '500 requests' or '$20'", parseAmount)
    .action(reports.demand);

  command('adjustments', 'list the overrides, top-ups and blocks in force', ANY_ID)
    .option('--limit <n>', 'the most rows to print (default: all)', parseCount)
    .action(lists.adjustments);

  command('changes', 'list who changed what', ANY_ID)
    .option('--limit <n>', 'the most rows to print', parseCount, 100)
    .option('--before <n>', 'the next page, as the last one says', parseCount)
    .action(lists.changes);

  program.commandsGroup('Make a change:');

  change('override', 'give a user, tenant or operator another plan or other limits', TARGET)
    .option('--plan <name>', 'the plan')
    .option(
      '--limit <limit>',
      "such as '500 requests/1m', '$50/month' or '4 concurrent'; repeat it for more",
      (text, earlier: object[] = []) => [...earlier, parseLimit(text)],
    )
    .option('--renews-on <day>', "a tenant's billing day, from 1 to 31 (default: the day that it has)", parseCount)
    .option('--until <time>', 'such as 7d or 2027-01-31 (default: until it is cleared)', timeParser(1))
    .addOption(new Option('--clear', 'end the override').conflicts(['plan', 'limit', 'renewsOn', 'until']))
    .action(adjustments.override);

  change('top-up', 'give credit, which pays for use beyond budgets', TARGET)
    // It is optional only so that an amount which the shell has removed gets an error that says so.
    .addArgument(new Argument('[amount...]', "such as '$5', in single quotes, or 500k tokens"))
    .usage('[options] <amount>')
    .option('--id <id>', "such as a payment's id; a top-up is made once for each", parseOnce)
    .option('--until <time>', 'such as 30d or 2027-01-31 (default: it lasts)', timeParser(1))
    .addOption(planOption())
    .action((words: string[], options: adjustments.TopUpOptions) =>
      adjustments.topUp(parseAmount(words.join(' ')), options),
    );
  change('cancel-top-up <id>', 'take back what is unspent of a top-up', []).action(adjustments.cancelTopUp);

  change('block', 'refuse every call of a client id, operator, user or tenant', ANY_ID).action(adjustments.block);
  change('unblock', 'end a block', ANY_ID).action(adjustments.unblock);

  change('share <user> <agent> <share>', 'set the share of an agent, such as 25%, or "default"').action(users.share);
  change('pause <user> <agent>', "refuse an agent's calls for a user").action(users.pause);
  change('resume <user> <agent>', 'end a pause').action(users.resume);
  change('revoke <user> <agent>', "take an agent off a user's list, and delete its keys").action(users.revoke);

  const key = program.command('key').description("make, list and delete agents' keys");
  change('create <user> <agent>', 'make a key for an agent, and print its secret', ['tenant'], key)
    .option('--share <share>', "the agent's share, such as 25% (default: the one that it has)")
    .option('--until <time>', 'such as 90d or 2027-01-31 (default: it lasts)', timeParser(1))
    .action(keys.create);
  command('list <user>', "list a user's keys", ['tenant'], key).action(keys.list);
  change('delete <id>', 'end a key and its streams', [], key).action(keys.remove);

  command('forget <user>', "erase a user's settings, history and counters")
    .option('--yes', 'confirm it, since it cannot be undone')
    .action(users.forget);
}

function planOption(): Option {
  return new Option('--plan <name>', "the user's plan (default: that of their latest call)");
}

function withRange(command: Command, usualLength: string): Command {
  return command
    .option('--from <time>', `a UTC date such as 2027-01-01, or how long ago (default: ${usualLength})`, timeParser(-1))
    .option('--to <time>', 'the first moment that is left out (default: now)', timeParser(-1));
}

function osUser(): string {
  try {
    return userInfo().username;
  } catch {
    // A container may run as a user id that has no name.
    return `uid ${process.getuid?.()}`;
  }
}
