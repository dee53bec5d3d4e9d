import { exec } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { runCli, startCli } from '../support/cli.ts';
import { scratchFolder } from '../support/files.ts';
import { visitor } from '../support/oidc.ts';

test('only the looping agent is refused, and the printed curl lines show what they say', async () => {
  const demo = startCli(['demo']);
  await demo.printed(/looping agent: 150 passed, [1-9]\d* refused/);
  const { input } = await demo.printed(/Ctrl-C/);
  const answers = [];
  for (const line of input.match(/curl -i .*/g)) {
    answers.push((await promisify(exec)(line, { env: { ...process.env, no_proxy: '127.0.0.1' } })).stdout);
  }
  expect(answers).toEqual([
    expect.stringMatching(/^HTTP\/1.1 429.*retry-after: \d+.*quota-exceeded/is),
    expect.stringMatching(/^HTTP\/1.1 200.*"grantquota-user": "ada"/s),
    expect.stringMatching(/^HTTP\/1.1 200.*POST \/export.*"grantquota-agent": "my-agent"/s),
  ]);

  const [, polite, person] = await demo.printed(/150 passed, [1-9].*polite agent: (\d+).*person: (\d+)/);
  await demo.printed(new RegExp(`polite agent: (?!${polite} )\\d+.*person: (?!${person} )\\d+.*\\n$`));
  demo.child.kill('SIGINT');
  const { code, stdout, stderr } = await demo.ended;
  expect({ code, stderr }).toEqual({ code: 0, stderr: '' });
  expect(stdout).toMatch(
    /looping agent +150 +\d+ +429, retry in \d+ s\n +polite agent +\d+ +0 .*\n +the person +\d+ +0 /,
  );
});

test('the printed pages open by themselves, a pause stops the looping agent, and no file is left', async () => {
  const cwd = scratchFolder();
  const demo = startCli(['demo'], { cwd });
  const [page] = await demo.printed(/http\S+\/_quota\/account/);
  await demo.printed(/polite agent: [1-9]/);
  const [consoleUrl] = await demo.printed(/http:\/\/127\.0\.0\.1:\d+\/console/);
  const overview = await (await fetch(consoleUrl)).text();
  for (const text of ['Made-up data', 'brightwater', 'orbit', 'lumen']) expect(overview).toContain(text);
  // Which made-up users lead the overview depends on the time of day, but their overrides are always listed.
  expect(await (await fetch(`${consoleUrl}?view=in-force`)).text()).toContain('grace');
  expect(await (await fetch(`${consoleUrl}?view=shadow`)).text()).toMatch(/\d+ of \d\d users/);
  const ada = visitor();
  await ada.visit(await ada.signIn(page, 'ada', `${page}/callback`));
  expect(await (await ada.visit(page)).text()).toMatch(
    /(?=.*Looping agent)(?=.*Polite agent)(?=.*of \$80 used today)/s,
  );
  const pause = { method: 'POST', headers: { 'content-type': 'application/json' }, body: '{"agent":"looping-agent"}' };
  expect((await ada.visit(`${page}/api/pause`, pause)).status).toBe(204);

  const { input } = await demo.printed(/Ctrl-C/);
  const [, tokenUrl] = /curl -s (\S+looping-agent)/.exec(input);
  const headers = { authorization: `Bearer ${await (await fetch(tokenUrl)).text()}` };
  expect((await fetch(new URL('/notes', page), { headers })).status).toBe(403);
  demo.child.kill('SIGINT');
  expect(await demo.ended).toMatchObject({ code: 0, stderr: '' });
  expect(readdirSync(cwd)).toEqual([]);
});

test('--seconds ends the demo, and piped output has no terminal codes', async () => {
  const { code, stdout } = await runCli(['demo', '--seconds', '0.5']);
  expect(code).toBe(0);
  expect(stdout).toMatch(/caller +passed +refused/);
  expect(stdout).not.toContain('\x1b');
});

test.each(['0', '-1', 'soon'])('--seconds %s is refused', async (seconds) => {
  const { code, stderr } = await runCli(['demo', '--seconds', seconds]);
  expect(code).toBe(1);
  expect(stderr).toContain('must be a number above 0');
});
