import { readdirSync, readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { defineConfig } from 'vitest/config';

/**
 * Loading src/ takes about a second, so a worker keeps its modules, and its servers, from file to file. A file gets a
 * process of its own if it replaces a module or the timers, or watches the whole process: its warnings or its heap.
 */
const NEEDS_OWN_PROCESS =
  /vi\.mock\(|useFakeTimers\((?!\{ toFake: \['Date'\])|spyOn\((globalThis|process)\b|process\.on\(|--expose-gc/;

/** These are long and import little. Isolated files start first, so none of them is left to run alone at the end. */
const LONGEST = ['test/package.test.ts', 'test/hosts/hosts.test.ts', 'test/chaos.test.ts', 'test/cli/lost-use.test.ts'];

const isolated = readdirSync(new URL('test', import.meta.url), { recursive: true })
  .map((path) => `test/${path}`)
  .filter((path) => path.endsWith('.test.ts'))
  .filter(
    (path) => LONGEST.includes(path) || NEEDS_OWN_PROCESS.test(readFileSync(new URL(path, import.meta.url), 'utf8')),
  );

const common = {
  testTimeout: 60_000,
  hookTimeout: 60_000,
  // The default is a second, which a busy machine can outlast.
  expect: { poll: { timeout: 5000 } },
};

export default defineConfig({
  test: {
    globalSetup: ['test/support/setup.ts'],
    // Many tests spend much of their time waiting for a server, so even two cores are worth five workers.
    maxWorkers: Math.max(5, availableParallelism() - 1),
    projects: [
      { test: { ...common, name: 'isolated', include: isolated } },
      {
        test: {
          ...common,
          name: 'shared',
          include: ['test/**/*.test.ts'],
          exclude: isolated,
          isolate: false,
          setupFiles: ['test/support/after-each-file.ts'],
        },
      },
    ],
  },
});
