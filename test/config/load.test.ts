// biome-ignore-all lint/suspicious/noTemplateCurlyInString: the config file has its own use for this syntax
import { basename, join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { ConfigError } from '../../src/config/error.ts';
import { loadConfig } from '../../src/config/load.ts';
import { termsFor } from '../../src/http/routes.ts';
import { compilePolicy } from '../../src/policy/policy.ts';
import { configFile, scratchFolder } from '../support/files.ts';

const CLEAN = `upstream: http://127.0.0.1:3000
auth:
  issuer: https://login.example.com/
  audience: my-api
  firstParty: [web-app]
policy:
  user: [{ limit: 100, per: 1m }]
  agentShare: 50%
routes:
  - { match: /static/*, access: exempt }
  - { match: POST /reports/:id/export, cost: 5 }
`;

const edit = (from, to) => CLEAN.replace(from, () => to);
const load = (text, environment = {}) => loadConfig(configFile(text), environment);
const meaning = (config) => ({ ...config, settings: basename(config.settings), policy: compilePolicy(config.policy) });

async function faultOf(file, environment = {}) {
  const error = await loadConfig(file, environment).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(ConfigError);
  return error.message.replaceAll(file, 'FILE');
}
const faultIn = (text, environment = {}) => faultOf(configFile(text), environment);

describe('a file means the same as the clean one', () => {
  test.each([
    ['with a BOM', `\uFEFF${CLEAN}`],
    ['with CRLF', CLEAN.replaceAll('\n', '\r\n')],
    ['with CR', CLEAN.replaceAll('\n', '\r')],
    ['with document markers', `---\n${CLEAN}...\n`],
    ['with a tab after a colon', edit('audience: ', 'audience:\t')],
    ['with 50 %', edit('50%', '50 %')],
    ['with 60s', edit('1m', '60s')],
    ['with 1 minute', edit('1m', '1 minute')],
    ['with a quoted number', edit('100', '"100"')],
    ['with a merge key', edit('limit: 100', '<<: { limit: 100 }')],
    ['with anything in a comment', `${CLEAN}# “quotes”, 1,000 and \${UNSET}\n`],
  ])('%s', async (_, text) => {
    expect(meaning(await load(text))).toEqual(meaning(await load(CLEAN)));
  });
});

test.each([':report-id', ':report_id', ':größe'])('%s in a route is a parameter', async (name) => {
  const { routes } = await load(edit(':id', name));
  expect(termsFor(routes, { method: 'POST', target: '/reports/7/export', header: () => undefined }, 1)?.cost).toBe(5);
});

test.each(['{ limits: *big }', '{ <<: *tenant }', '*tenant'])('1,100 tenants can each be %s', async (alias) => {
  const first = '      first: &tenant { limits: &big [{ limit: 7, per: 1m }] }\n';
  const tenants = Array.from({ length: 1100 }, (_, n) => `      t${n}: ${alias}\n`).join('');
  const { policy } = await load(edit('routes:', `  tenant:\n    overrides:\n${first}${tenants}routes:`));
  expect(compilePolicy(policy).tenants.get('t1099')?.limits).toMatchObject([{ size: 7 }]);
});

test('an alias means the last anchor of its name above it', async () => {
  const { auth } = await load(edit('[web-app]', '[&app a, *app, &app b, *app]'));
  expect(auth.firstParty).toEqual(['a', 'a', 'b', 'b']);
});

describe('a fault names the line, the key and what would be right', () => {
  test.each([
    ['a misspelt key', edit('agentShare', 'agentshar'), /^FILE:8: policy.agentshar: .*did you mean agentShare\?$/],
    ['a missing key', edit('  audience: my-api\n', ''), /^FILE:2: auth.audience: /],
    ['1M', edit('1m', '1M'), /^FILE:7: policy.user\[0\].per: 1M is ambiguous/],
    ...['1 month', '1mo', 'monthly', '3 Months', '1M'].map((per) => [
      `per: ${per}`,
      edit('1m', per),
      /^FILE:7: policy.user\[0\].per: .*resets: monthly.*$/,
    ]),
    ['months as a timeout', `${CLEAN}timeouts: { drain: 1 month }`, /^FILE:12: timeouts.drain: months .*30d/],
    ['a bad amount of one unit', edit('cost: 5', 'cost: { requests: x }'), /^FILE:11: routes\[1\].cost.requests: /],
    ['a parameter in part of a segment', edit(':id', ':from-:to'), /^FILE:11: .*whole segment/],
    ...['MEMORY', 'memory.', 'ｍｅｍｏｒｙ', 'postgres'].map((word) => [
      `settings: ${word}`,
      `${CLEAN}settings: ${word}`,
      /^FILE:12: settings: must be the path of a SQLite file/,
    ]),
    ['a key with no value', edit('50%', ''), /^FILE:8: policy.agentShare: has no value, and must be/],
    ['a route with no match', edit('match: /static/*, ', ''), /^FILE:10: routes\[0\].match: is required, and must/],
    ['a share with no sign', edit('50%', '50'), /^FILE:8: policy.agentShare: .*percent sign/],
    ['1,000 in braces', edit('100', '1,000'), /^FILE:7: policy.user\[0\].limit: .*write 1000/],
    ['1.000', edit('100', '1.000'), /^FILE:7: policy.user\[0\].limit: 1.000 is ambiguous/],
    ['a repeated key', `${CLEAN}upstream: http://127.0.0.1:1\n`, /^FILE:12: upstream: is set twice/],
    ['a tab indent', edit('  audience', '\taudience'), /^FILE:4: audience: .*indent with spaces/],
    ['curly quotes', edit('web-app', '“web-app”'), /^FILE:5: auth.firstParty\[0\]: has curly quotes/],
    ['a non-breaking space', edit('audience: ', 'audience:\u00A0'), /^FILE:4: audience: .*non-breaking/],
    ['no space after a colon', edit('limit: 100', 'limit:100'), /^FILE:7: policy.user\[0\].limit: .*a space/],
    ['a Markdown fence', `\`\`\`yaml\n${CLEAN}\`\`\`\n`, /^FILE:1: is a Markdown fence/],
    ['a bare star', edit('web-app', '*'), /^FILE:5: .*in quotes/],
    ['an alias with no anchor', edit('web-app', '*.example.com'), /^FILE:5: auth.firstParty\[0\]: .*in quotes/],
    ['a tag', edit('my-api', '!secret my-api'), /^FILE:4: audience: .*in quotes/],
    ['a second document', `${CLEAN}---\nlisten: 8080\n`, /^FILE:12: .*second YAML document/],
    ['a list in place of the file', '- a\n', /^FILE:1: must be a mapping/],
  ])('%s', async (_, text, fault) => {
    expect(await faultIn(text)).toMatch(fault);
  });

  test('several faults come at once, in file order', async () => {
    const message = await faultIn(`lisen: 8080\n${edit('1m', 'soon')}`);
    expect(message).toMatch(/^FILE:1: lisen: .*\nFILE:8: policy.user\[0\].per: .*$/);
  });
});

describe('a file that cannot be a config is refused', () => {
  const levels = Array.from({ length: 12 }, (_, n) => `a${n + 1}: &a${n + 1} [${Array(9).fill(`*a${n}`).join(', ')}]`);

  test.each([
    ['empty', '', /^FILE: is empty/],
    ['only comments', '# soon\n', /^FILE: is empty/],
    ['UTF-16', Buffer.from(`\uFEFF${CLEAN}`, 'utf16le'), /^FILE: .*save it as UTF-8/],
    ['too large', `${CLEAN}${'#'.repeat(1024 * 1024)}`, /^FILE: is larger than 1 MiB/],
    ['aliases that multiply', `a0: &a0 x\n${levels.join('\n')}`, /^FILE:1: its aliases expand too far/],
    ['an alias inside its own anchor', 'a: &a [*a]', /^FILE:1: its aliases expand too far/],
    ['deep nesting', `a: ${'['.repeat(20_000)}${']'.repeat(20_000)}`, /^FILE:1: a: is nested too deeply/],
  ])('%s', async (_, text, fault) => {
    expect(await faultIn(text)).toMatch(fault);
  });

  test('missing, or a directory', async () => {
    expect(await faultOf(join(scratchFolder(), 'absent.yaml'))).toMatch(/^FILE: no such file.*grantquota init/);
    expect(await faultOf(scratchFolder())).toMatch(/^FILE: is a directory/);
  });
});

describe('${NAME}', () => {
  test('gives numbers and parts of values, also inside braces and brackets', async () => {
    const text = edit('100', '${LIMIT}').replace('web-app', '${APP}').replace('3000', '${PORT}');
    const config = await load(text, { LIMIT: '100', APP: 'web-app', PORT: '3000' });
    expect(meaning(config)).toEqual(meaning(await load(CLEAN)));
  });

  test('gives the amounts of a cost, and numbers in a merge', async () => {
    const cost = '{ requests: ${N} }';
    const text = edit('cost: 5', `cost: ${cost}, messageCost: ${cost}`).replace('limit: 100', '<<: { limit: ${N} }');
    expect(await load(`${text}mcp: { tools: { search: { cost: ${cost} } } }`, { N: '7' })).toMatchObject({
      policy: { user: [{ limit: 7 }] },
      routes: [{}, { cost: { requests: 7 }, messageCost: { requests: 7 } }],
      mcp: { tools: new Map([['search', { cost: { requests: 7 } }]]) },
    });
  });

  test.each(['12345', 'true', 'a, b', 'x]\nlisten: 0.0.0.0:1', '"*a # $& ${APP}'])('keeps %j as text', async (APP) => {
    expect((await load(edit('web-app', '${APP}'), { APP })).auth.firstParty).toEqual([APP]);
  });

  test('is left as written after a second dollar sign', async () => {
    expect((await load(edit('web-app', '$${APP}'))).auth.firstParty).toEqual(['${APP}']);
  });

  test.each([
    ['${AUD}', {}, /AUD is not set/],
    ['${AUD}', { AUD: '' }, /AUD is empty/],
    ['${AUD:-api}', { AUD: 'x' }, /no default/],
    ['${AUD', { AUD: 'x' }, /no closing brace/],
  ])('%s with %j is a fault', async (written, environment, fault) => {
    const message = await faultIn(edit('my-api', written), environment);
    expect(message).toMatch(/^FILE:4: auth.audience: /);
    expect(message).toMatch(fault);
  });
});

test.each([
  'counters: ${SECRET}',
  'listen: ${SECRET}',
  'settings: ${SECRET}',
  'trustedProxies: [${SECRET}]',
  'counters: rediz://:hunter2@cache',
  'counters: "redis://:hunter2@cache" x',
  'counters: |hunter2',
  'counters: *hunter2',
  'counters: !hunter2',
  'counters:redis://:hunter2@cache',
  'counters:redis://:hunter2@cache:',
  'cors: { counters:redis://:hunter2@cache }',
])('the fault in `%s` does not show the secret', async (line) => {
  expect(await faultIn(`${CLEAN}${line}\n`, { SECRET: 'nothing://:hunter2@cache' })).not.toContain('hunter2');
});

describe('a limit in dollars', () => {
  const budget = (limit) => edit('limit: 100', `limit: ${limit}`);

  test.each(['$1000', '$1000.00', '"$1,000"', '$ 1000', '${BUDGET}'])('may be written as %s', async (limit) => {
    const { policy } = await load(budget(limit), { BUDGET: '$1,000' });
    expect(compilePolicy(policy).limits).toMatchObject([{ size: 1_000_000_000, unit: 'microusd' }]);
  });

  test.each([
    ['$1,000', /cut short by its comma.*write \$1000 for \$1,000/],
    ['$1.000', /is ambiguous/],
    ['$${BUDGET}', /put the dollar sign in the variable/],
  ])('is refused with the cause if written as %s', async (limit, fault) => {
    expect(await faultOf(configFile(budget(limit)), { BUDGET: '20' })).toMatch(fault);
  });
});
