import { availableParallelism } from 'node:os';
import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    include: ['test/**/*.test.ts'],
    globalSetup: ['test/support/setup.ts'],
    // Most tests spend much of their time waiting for a server, so even two cores are worth three workers.
    maxWorkers: Math.max(3, availableParallelism() - 1),
    testTimeout: 60_000,
    hookTimeout: 60_000,
    // The default is a second, which a busy machine can outlast.
    expect: { poll: { timeout: 5000 } },
  },
});
