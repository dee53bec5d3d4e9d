import { Ajv2020 } from 'ajv/dist/2020.js';
import { expect, onTestFinished } from 'vitest';
import { decisionApi } from '../../src/admin/index.ts';
import { createQuotas } from '../../src/index.ts';
import { SECRET as secret } from './serve.ts';

export const authorization = `Bearer ${secret}`;
const ajv = new Ajv2020({ allowUnionTypes: true });

/** Every exchange made through `post` is checked against the served OpenAPI document. */
export async function setUp(policy = { user: [{ limit: 10, per: '1h' }] }, options = {}, stores = {}) {
  const quotas = createQuotas({ policy, ...stores });
  await quotas.ready();
  onTestFinished(() => quotas.close());
  const api = decisionApi({ quotas, secret, ...options });
  const send = (name, init) =>
    api(new Request(`http://127.0.0.1/v1/${name}`, { method: 'POST', headers: { authorization }, ...init }));
  const document = await (await send('openapi.json', { method: 'GET' })).json();

  async function post(name, body) {
    const response = await send(name, { body: JSON.stringify(body) });
    const reply = await response.json();
    const { requestBody, responses } = document.paths[`/v1/${name}`].post;
    const { content } = responses[response.status] ?? document.components.responses.Problem;
    const { schema } = content[response.headers.get('content-type')];
    // Closed here, so that a field which the document lacks fails too.
    expect(ajv.validate({ type: 'object', ...schema, unevaluatedProperties: false }, reply), ajv.errorsText()).toBe(
      true,
    );
    if (response.ok) expect(ajv.validate(requestBody.content['application/json'].schema, body)).toBe(true);
    return reply;
  }
  const used = async () => (await post('usage', { user: 'ann' })).limits.map((limit) => limit.used);
  return { quotas, send, post, used, document };
}
