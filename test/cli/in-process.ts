import { Command, Option } from 'commander';
import { vi } from 'vitest';
import { addSupportCommands } from '../../src/cli/support/commands.ts';

/** Like `runCli` for a support command, but with no new process. It takes over the console, so run one at a time. */
export async function runSupport(args: string[]) {
  const printed = { stdout: '', stderr: '' };
  const into = (stream) => (text) => {
    printed[stream] += `${text}\n`;
  };
  const spies = [
    vi.spyOn(console, 'log').mockImplementation(into('stdout')),
    vi.spyOn(console, 'error').mockImplementation(into('stderr')),
  ];
  const program = new Command().exitOverride().configureOutput({ writeErr() {} });
  addSupportCommands(program, new Option('-c, --config <file>'));
  try {
    await program.parseAsync(args, { from: 'user' });
    return { code: 0, ...printed };
  } catch (error) {
    console.error(error.message);
    return { code: 1, ...printed };
  } finally {
    for (const spy of spies) spy.mockRestore();
  }
}
