import * as z from 'zod';
import { CHARGE_PATHS, type Operation } from './operation.ts';
import { OPERATIONS } from './operations.ts';
import { problemReply } from './replies/index.ts';

/** OpenAPI 3.1 takes JSON Schema 2020-12 as it is. Replies are written as open objects, so that they can grow. */
function content(type: string, schema: z.ZodType): object {
  const { $schema: _, ...written } = z.toJSONSchema(schema, { io: 'input' });
  return { [type]: { schema: written } };
}

const IDEMPOTENCY_KEY = {
  name: 'Idempotency-Key',
  in: 'header',
  description: 'Unique to one call, such as a UUID. Sent again within ten minutes, the call counts once.',
  schema: { type: 'string', minLength: 1, maxLength: 255 },
};

export function openApiDocument(): object {
  const paths = Object.entries<Operation>(OPERATIONS).map(([name, { summary, request, reply, textType, takesKey }]) => {
    const post = {
      operationId: name,
      summary,
      ...(CHARGE_PATHS.includes(`/v1/${name}`) && { security: [{ secret: [] }, { chargeSecret: [] }] }),
      parameters: takesKey ? [IDEMPOTENCY_KEY] : [],
      requestBody: { required: true, content: content('application/json', request) },
      responses: {
        200: { description: 'Done, or decided either way.', content: content(textType ?? 'application/json', reply) },
        default: { $ref: '#/components/responses/Problem' },
      },
    };
    return [`/v1/${name}`, { post }];
  });
  return {
    openapi: '3.1.0',
    info: { title: 'grantquota decision API', version: '1' },
    security: [{ secret: [] }],
    paths: Object.fromEntries(paths),
    components: {
      securitySchemes: {
        secret: { type: 'http', scheme: 'bearer', description: 'The value of admin.secret.' },
        chargeSecret: {
          type: 'http',
          scheme: 'bearer',
          description:
            'The value of admin.chargeSecret. It may only charge, hold, settle and release, and otherwise gets 403.',
        },
      },
      responses: {
        Problem: {
          description: 'The request was wrong, or a store did not answer.',
          content: content('application/problem+json', problemReply),
        },
      },
    },
  };
}
