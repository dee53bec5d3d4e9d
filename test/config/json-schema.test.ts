import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Ajv } from 'ajv';
import { expect, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { init } from '../../src/cli/init.ts';
import { ConfigError } from '../../src/config/error.ts';
import { configJsonSchema } from '../../src/config/json-schema.ts';
import { loadConfig } from '../../src/config/load.ts';
import { configFile, scratchFolder } from '../support/files.ts';

const validate = new Ajv({ allowUnionTypes: true, formats: { uri: URL.canParse } }).compile(configJsonSchema());

const ENVIRONMENT = { LIMIT: '100', FLAG: 'true', ACCESS: 'deny', OFF: 'off', SECRET: 's'.repeat(32), NAME: 'mcp' };
const AUTH = 'issuer: https://login.example.com/, audience: api, firstParty: []';
const USER = 'user: [{ limit: 100, per: 1m }]';
const BASE = parse(`{ upstream: http://127.0.0.1:3000, auth: { ${AUTH} }, policy: { ${USER} } }`);

/** Whether the schema and the loader each accept a minimal config with these keys in it. */
async function verdicts(yaml: string) {
  const config = { ...BASE, ...parse(yaml) };
  const loader = await loadConfig(configFile(stringify(config)), ENVIRONMENT).then(
    () => true,
    (error) => (error instanceof ConfigError ? false : error),
  );
  return { schema: validate(config), loader };
}

test.each([
  'listen: 0.0.0.0:8080',
  'counters: embedded',
  '{ counters: "rediss://redis.example.com", settings: memory }',
  '{ counters: { cluster: ["redis://redis.example.com"], onOutage: deny }, settings: memory }',
  '{ policy: { user: [{ limit: $20, resets: weekly }] }, routes: [{ match: /a, cost: $0.01 }] }',
  'account: off',
  'account: false',
  'account:',
  'account: { brand: { light: { accent: "#4F46E5" } } }',
  'mcp:',
  'mcp: { maxBody: 2048, tools: { search: { cost: 10 } } }',
  'routes: [{ match: POST /a, cost: { requests: 5 } }, { match: /b, access: exempt }]',
  `auth: { ${AUTH}, signatures: { clockSkew: 10s } }`,
  `policy: { ${USER}, plans: { pro: { user: [{ concurrent: 4 }], reserve: 10% } } }`,
  `policy: { user: [{ limit: "\${LIMIT}", per: 1m }], shadow: "\${FLAG}" }`,
  `policy: { ${USER}, unverified: { access: "\${ACCESS}" } }`,
  `policy: { ${USER}, plans: { pro: { user: [{ limit: unlimited }] }, max: { user: unlimited } } }`,
  `policy: { ${USER}, tenant: { overrides: { big: { limits: unlimited } } } }`,
  `account: \${OFF}`,
  `mcp: { path: "/\${NAME}", tools: { search: { cost: "\${LIMIT}0" } } }`,
  `{ publicUrl: https://api.example.com, account: { login: { clientId: a, sessionSecret: "\${SECRET}" } } }`,
])('the schema and the loader both accept %s', async (yaml) => {
  expect(await verdicts(yaml)).toEqual({ schema: true, loader: true });
});

test.each([
  'lisen: 0.0.0.0:8080',
  'listen: 8080',
  'counters:',
  'counters: redis',
  'account: nope',
  'account: { login: { clientId: a, sessionSecret: short } }',
  'mcp: { tools: { search: { price: 10 } } }',
  'routes: [{ cost: 5 }]',
  'routes: [{ match: /a, access: open }]',
  `auth: { ${AUTH}, signatures: { clockSkew: 10 } }`,
  'policy: {}',
  'policy: { user: [] }',
  'policy: { user: [{ limit: 0, per: 1m }] }',
  'policy: { user: [{ limit: many, per: 1m }] }',
  'policy: { user: [{ limit: 5, resets: yearly }] }',
  `policy: { ${USER}, agentshare: 50% }`,
  `policy: { ${USER}, agentShare: 0.5 }`,
  `policy: { ${USER}, plans: { pro: { user: null } } }`,
  `policy: { ${USER}, plans: { pro: {} } }`,
  `policy: \${NAME}`,
  `policy: { user: "\${NAME}" }`,
  `policy: { user: [{ limit: "$\${LIMIT}", per: 1m }] }`,
  `policy: { user: [{ limit: "\${LIMIT:-5}", per: 1m }] }`,
])('the schema and the loader both refuse %s', async (yaml) => {
  expect(await verdicts(yaml)).toEqual({ schema: false, loader: false });
});

test('the schema asks for a policy', () => {
  const { policy, ...rest } = BASE;
  expect(validate(rest)).toBe(false);
  expect(validate.errors).toMatchObject([{ params: { missingProperty: 'policy' } }]);
});

test('the schema accepts the starter config', async () => {
  const file = join(scratchFolder(), 'grantquota.yaml');
  await init({ config: file });
  validate(parse(readFileSync(file, 'utf8')));
  expect(validate.errors).toBeNull();
});

test('the schema tells an editor the defaults as they are written', () => {
  expect(configJsonSchema().properties).toMatchObject({
    listen: { default: '127.0.0.1:8080' },
    policy: { properties: { agentShare: { default: '50%' } } },
  });
});
