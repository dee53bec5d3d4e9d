// A worker runs many files in one process, so each file must leave the globals as it found them. Vitest restores spies.
import { afterAll, vi } from 'vitest';

afterAll(() => {
  vi.useRealTimers();
  vi.unstubAllEnvs();
  vi.unstubAllGlobals();
});
