import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { startCli } from '../support/cli.ts';
import { configFile } from '../support/files.ts';
import { startIssuer } from '../support/issuer.ts';

async function setUp() {
  const issuer = await startIssuer();
  onTestFinished(issuer.close);
  const file = configFile(`upstream: http://127.0.0.1:3000
auth: ${JSON.stringify({ ...issuer.auth, hook: './user.mjs' })}
policy:
  user: [{ limit: 100, per: 1m }]
  operators: { acme: { clients: [a], maxShare: 25%, limits: [{ limit: 1000, per: 1m }] } }
`);
  writeFileSync(
    join(file, '../user.mjs'),
    'setInterval(() => {}, 1000); export default ({ sub }) => sub.toUpperCase();',
  );
  const whoami = (input) => {
    const { child, ended } = startCli(['whoami', '--config', file]);
    child.stdin.end(input);
    return ended;
  };
  return { issuer, whoami };
}

test('whoami prints the caller of a token as it was copied, and its limits', async () => {
  const { issuer, whoami } = await setUp();
  const { code, stdout } = await whoami(`"Bearer ${await issuer.sign({ sub: 'ann', client_id: 'a' })}"\r\n`);
  expect(code).toBe(0);
  expect(stdout).toBe(`  caller     an agent
  user       ANN
  agent      a
  operator   acme
  plan       default

Its limits, until the user sets its share
  limit             user   reserve   agents together   each agent (25%)
  requests per 1m    100        20                80                 25
Its operator's: 1000 requests per 1m
`);
});

test('whoami shows a chain of actors, and which of them pays', async () => {
  const { issuer, whoami } = await setUp();
  const act = { sub: 'worker', act: { sub: 'a', act: { sub: 'web-app' } } };
  const { stdout } = await whoami(await issuer.sign({ sub: 'ann', client_id: 'worker', act }));
  expect(stdout).toContain('  agent      a\n  chain      web-app > a (pays) > worker\n  operator   unverified\n');
});

test('whoami says why a token is refused', async () => {
  const { issuer, whoami } = await setUp();
  const token = await issuer.sign({ sub: 'ann', aud: 'other' });
  const stderr = "Refused with 401: The token's aud claim is not accepted here.\n";
  expect(await whoami(token)).toEqual({ code: 1, stdout: '', stderr });
  issuer.down = true;
  expect((await whoami(token)).stderr).toMatch(/^Refused with 503.*\nNote: .*answered 503/);
});

test('whoami reads a token that is bound to a key, and says that calls need a proof', async () => {
  const { issuer, whoami } = await setUp();
  const { code, stdout } = await whoami(`DPoP ${await issuer.sign({ sub: 'ann', client_id: 'a', cnf: { jkt: 'k' } })}`);
  expect([code, stdout]).toEqual([0, expect.stringMatching(/user +ANN.*with the DPoP scheme and a proof/s)]);
});

test("whoami shows control characters in a token's ids as escapes, as the other commands do", async () => {
  const { issuer, whoami } = await setUp();
  const { stdout } = await whoami(await issuer.sign({ sub: 'ann', client_id: 'a\u202eb\n  plan pro' }));
  expect(stdout).toContain('  agent      a\\u202eb\\u000a  plan pro\n');
});
