import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished, test } from 'vitest';
import { configFile } from '../support/files.ts';
import { findProgram } from '../support/programs.ts';
import { adminConfig, SECRET, serve } from './serve.ts';

const EXAMPLE = fileURLToPath(new URL('../../examples/decision_api.py', import.meta.url));
const python = findProgram('python3');

test.skipIf(!python)('through the Python example, a looping agent stops only itself', async () => {
  const { text, url } = await adminConfig();
  await serve(configFile(text));
  // -S leaves it the standard library alone.
  const app = spawn(python, ['-S', EXAMPLE], {
    env: { ...process.env, GRANTQUOTA_URL: url, GRANTQUOTA_SECRET: SECRET, PORT: '0' },
  });
  onTestFinished(() => void app.kill());
  const [line] = await once(createInterface(app.stdout), 'line');
  const call = (key) => fetch(line.split(' ').at(-1), { headers: { authorization: `Bearer ${key}-key` } });

  for (const left of ['4', '3', '2', '1', '0'])
    expect((await call('looper')).headers.get('x-ratelimit-remaining')).toBe(left);
  const refused = await call('looper');
  expect([refused.status, refused.headers.get('content-type')]).toEqual([429, 'application/problem+json']);
  expect(await refused.json()).toMatchObject({ 'retry-after': Number(refused.headers.get('retry-after')) });
  expect([(await call('helper')).status, (await call('ann')).status]).toEqual([200, 200]);
});
