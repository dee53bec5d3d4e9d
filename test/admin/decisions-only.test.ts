import { Ajv } from 'ajv';
import { describe, expect, test } from 'vitest';
import { parse } from 'yaml';
import { OPERATIONS } from '../../src/admin/operations.ts';
import { describeConfig } from '../../src/cli/check.ts';
import { whoami } from '../../src/cli/whoami.ts';
import { configJsonSchema } from '../../src/config/json-schema.ts';
import { parseConfig } from '../../src/config/load.ts';
import { CHARGE_SECRET, SECRET, startDecisions } from '../client/gateway.ts';
import { configFile } from '../support/files.ts';
import { samplesOf } from '../support/manual.ts';
import { setUp } from './in-process.ts';

const textWith = (secrets = `chargeSecret: ${CHARGE_SECRET}`) =>
  `admin: { listen: "127.0.0.1:0", ${secrets} }\npolicy: { user: [{ limit: 10, per: 1h }] }\n`;
const load = (text: string) => parseConfig(text, 'grantquota.yaml');
const bearer = (secret: string) => ({ authorization: `Bearer ${secret}` });

describe('admin.chargeSecret', () => {
  test('opens four operations and nothing else, as the OpenAPI document says', async () => {
    const { adminUrl } = (await startDecisions()).gateway;
    const get = (secret: string) => fetch(`${adminUrl}/v1/openapi.json`, { headers: bearer(secret) });
    const { paths } = await (await get(SECRET)).json();
    expect((await get(CHARGE_SECRET)).status).toBe(403);
    for (const name of Object.keys(OPERATIONS)) {
      const init = { method: 'POST', headers: bearer(CHARGE_SECRET), body: '{"user":"ann"}' };
      const { status, code } = await (await fetch(`${adminUrl}/v1/${name}`, init)).json();
      const isOpen = ['charge', 'hold', 'settle', 'release'].includes(name);
      expect([status, code], name).toEqual(isOpen ? [400, 'invalid-request'] : [403, 'charge-only']);
      expect(paths[`/v1/${name}`].post.security).toEqual(isOpen ? [{ secret: [] }, { chargeSecret: [] }] : undefined);
    }
  });

  test('does not sign in to the console', async () => {
    const { adminUrl = '' } = (await startDecisions()).gateway;
    const signIn = (secret: string) => {
      const body = new URLSearchParams({ name: 'Sam', secret });
      const headers = { origin: adminUrl };
      return fetch(`${adminUrl}/console/sign-in`, { method: 'POST', headers, body, redirect: 'manual' });
    };
    const refused = await signIn(CHARGE_SECRET);
    expect([refused.status, refused.headers.get('set-cookie'), (await signIn(SECRET)).status]).toEqual([
      403,
      null,
      303,
    ]);
    expect(await refused.text()).toContain('not this gateway’s admin secret');
  });

  test('as the only secret, leaves the other operations shut', async () => {
    const { send } = await setUp(undefined, { secret: undefined, chargeSecret: CHARGE_SECRET });
    for (const headers of [{}, bearer(''), bearer('undefined')])
      expect((await send('forget', { headers })).status).toBe(401);
  });

  test('is checked and hidden as admin.secret is, and must differ from it', () => {
    expect(() => load(textWith('chargeSecret: short'))).toThrow(/^[^\n]*admin.chargeSecret: must be 32 or more/);
    expect(() => load(textWith(`secret: ${SECRET}, chargeSecret: " ${SECRET}"`))).toThrow(/chargeSecret: must differ/);
    expect(() => load(textWith().replace('listen: "127.0.0.1:0",', ''))).toThrow(/admin.listen: is required/);
    expect(describeConfig(load(textWith()))).toMatch(/admin.chargeSecret: /);
    expect(describeConfig(load(textWith()))).not.toContain(CHARGE_SECRET);
  });
});

describe('a config with only admin and policy', () => {
  test('has no public listener, answers the health check, and reloads its policy', async () => {
    const { gateway, reload, logs } = await startDecisions();
    expect([gateway.url, (await fetch(`${gateway.adminUrl}/_quota/health`)).status]).toEqual([undefined, 200]);
    expect(await reload({ policy: { user: [{ limit: 1, per: '1h' }] }, accountUrl: 'https://a.example/' })).toBe(true);
    const init = { method: 'POST', headers: bearer(SECRET), body: '{"caller":{"user":"ann","agent":"a"},"cost":2}' };
    const { body } = await (await fetch(`${gateway.adminUrl}/v1/charge`, init)).json();
    expect(body).toContain('https://a.example/');

    const auth = { issuer: 'http://127.0.0.1:1', audience: 'api', firstParty: [] };
    expect(await reload({ upstream: 'http://127.0.0.1:1', auth })).toBe(false);
    expect(logs.at(-1)).toContain('serves only the decision API needs a restart');
  });

  test('fits the JSON Schema, and check and whoami say what it is', async () => {
    const ajv = new Ajv({ allowUnionTypes: true, formats: { uri: URL.canParse } });
    expect(ajv.validate(configJsonSchema(), parse(textWith())), ajv.errorsText()).toBe(true);
    expect(describeConfig(load(textWith()))).toContain('nothing listens but the admin address');
    expect(describeConfig(load(textWith()))).not.toMatch(/Routes|8080/);
    expect((await whoami({ config: configFile(textWith()) })).report).toContain('serves only the decision API');
  });

  test("is what the manual's sample is", () => {
    const [{ text }] = samplesOf('docs/reference/decision-api.md');
    const environment = { GRANTQUOTA_SECRET: SECRET, GRANTQUOTA_CHARGE_SECRET: CHARGE_SECRET };
    expect(parseConfig(text, 'grantquota.yaml', environment).listen).toBeUndefined();
  });

  test('needs a secret, and takes no key that it would ignore', () => {
    expect(() => load(textWith(''))).toThrow(/upstream: is required.*set admin.secret/);
    for (const [key, value] of Object.entries({ listen: '127.0.0.1:0', routes: '[{ match: /a }]', account: '{}' }))
      expect(() => load(`${textWith()}${key}: ${value}`)).toThrow(new RegExp(`upstream: is required.*remove ${key}`));
    expect(() => load(`${textWith()}upstream: http://127.0.0.1:1`)).toThrow(/auth: is required/);
  });
});
