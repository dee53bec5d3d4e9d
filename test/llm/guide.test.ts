import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, onTestFinished, test } from 'vitest';
import { samplesOf, scratchProject } from '../support/manual.ts';
import { billFor, NO_TOKENS } from '../support/providers/bill.ts';
import { mockProviders, PROVIDER_KEY } from '../support/providers/server.ts';

test("the guide's application is charged for its call", async () => {
  const tokens = { ...NO_TOKENS, fresh: 1000, visible: 500 };
  const provider = createServer(mockProviders(() => ({ pieces: ['Hello from the model.'], tokens })));
  await once(provider.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => provider.close().closeAllConnections());
  const file = join(scratchProject(), 'app.mjs');
  const [{ text }] = samplesOf('docs/guides/llm.md');
  writeFileSync(file, `${text}\nconsole.log(String((await quotas.usage({ user: 'ann' })).limits[0].used));`);
  const OPENAI_BASE_URL = `http://127.0.0.1:${(provider.address() as AddressInfo).port}/v1`;
  const env = { OPENAI_BASE_URL, OPENAI_API_KEY: PROVIDER_KEY };
  const { stdout } = await promisify(execFile)(process.execPath, [file], { env });
  expect(stdout).toBe(`Hello from the model.\n${billFor('gpt-4o-mini', tokens).microusd}\n`);
});
