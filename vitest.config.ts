import { availableParallelism } from 'node:os';
import { defineConfig } from 'vitest/config';

/** Files that mock a module or weigh the heap, and so need a process of their own. */
const ISOLATED = ['test/log/replay.test.ts', 'test/gateway/uploads.test.ts', 'test/llm/responses.test.ts'];

const common = {
  testTimeout: 60_000,
  hookTimeout: 60_000,
  // The default is a second, which a busy machine can outlast.
  expect: { poll: { timeout: 5000 } },
};

export default defineConfig({
  test: {
    globalSetup: ['test/support/setup.ts'],
    // Many tests spend much of their time waiting for a server, so even two cores are worth four workers.
    maxWorkers: Math.max(4, availableParallelism() - 1),
    projects: [
      {
        test: {
          ...common,
          name: 'shared',
          include: ['test/**/*.test.ts'],
          exclude: ISOLATED,
          // Loading src/ takes about a second, so a worker keeps its modules, and its servers, from file to file.
          isolate: false,
          setupFiles: ['test/support/after-each-file.ts'],
        },
      },
      { test: { ...common, name: 'isolated', include: ISOLATED } },
    ],
  },
});
