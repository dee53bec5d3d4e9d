import { mkdirSync, renameSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { watchText } from '../../src/config/watch.ts';
import { configFile, scratchFolder } from '../support/files.ts';

/** `look` lets the watch read the file once more. */
function watching(file: string) {
  const timers = vi.spyOn(globalThis, 'setTimeout');
  const seen = [];
  const watch = watchText(
    file,
    'first',
    (read) => {
      try {
        seen.push(read());
      } catch (error) {
        seen.push(error.message);
      }
    },
    3_600_000,
  );
  const [[look]] = timers.mock.calls;
  timers.mockRestore();
  onTestFinished(watch.stop);
  const settle = async () => {
    for (let n = 0; n < 3; n++) await look();
  };
  return { seen, watch, look, settle };
}

test('a file that is still being written is reported only when whole, and once', async () => {
  const file = configFile('first');
  const { seen, look, settle } = watching(file);
  await settle();
  for (const text of ['', 'sec', 'second']) {
    writeFileSync(file, text);
    await look();
  }
  await settle();
  expect(seen).toEqual(['second']);
});

test('a file that goes missing is one fault, and another renamed into its place is read', async () => {
  const file = configFile('first');
  const { seen, settle } = watching(file);
  rmSync(file);
  await settle();
  writeFileSync(`${file}.tmp`, 'second');
  renameSync(`${file}.tmp`, file);
  await settle();
  expect(seen).toEqual([expect.stringContaining('no such file'), 'second']);
});

test("each swap of a ConfigMap's link is seen", async () => {
  const at = join.bind(null, scratchFolder());
  function publish(text: string) {
    mkdirSync(at(text));
    writeFileSync(at(text, 'a.yaml'), text);
    symlinkSync(text, at('..data_tmp'));
    renameSync(at('..data_tmp'), at('..data'));
  }
  publish('first');
  symlinkSync('..data/a.yaml', at('a.yaml'));
  const { seen, settle } = watching(at('a.yaml'));
  for (const text of ['second', 'third']) {
    publish(text);
    await settle();
  }
  expect(seen).toEqual(['second', 'third']);
});
