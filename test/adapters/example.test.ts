import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished, test } from 'vitest';

test('the token-metered example charges true costs, and refuses a spent agent but not the person', async () => {
  const file = fileURLToPath(new URL('../../examples/token-api.js', import.meta.url));
  const child = spawn(process.execPath, [file], { env: { PORT: '0' }, stdio: ['ignore', 'pipe', 'inherit'] });
  onTestFinished(() => void child.kill());
  const [output] = await Promise.race([once(child.stdout, 'data'), once(child, 'close')]);
  expect(String(output)).toMatch(/http\S+/);
  const [origin] = /http\S+/.exec(String(output));
  const ask = (key, body) => fetch(`${origin}/complete`, { method: 'POST', headers: { 'x-api-key': key }, body });

  // Three estimates would be more than the agent's 1,000 tokens.
  for (let call = 0; call < 3; call++) {
    expect(await (await ask('agent-key', 'one two')).json()).toEqual({ text: 'two one', tokens: 4 });
  }
  expect((await ask('agent-key', 'word '.repeat(300))).status).toBe(200);
  expect(await (await ask('agent-key', 'hi')).json()).toMatchObject({ 'violated-policies': ['grant_tokens_1d'] });
  expect((await ask('person-key', 'hi')).status).toBe(200);
});
