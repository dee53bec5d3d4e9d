import * as z from 'zod';
import { CHARGE_PATHS, MAX_BODY_BYTES, type Operation } from './operation.ts';
import { OPERATIONS } from './operations.ts';
import { STATUSES } from './problem.ts';
import { problemReply } from './replies/index.ts';

/** OpenAPI 3.1 takes JSON Schema 2020-12 as it is. Replies are written as open objects, so that they can grow. */
function content(type: string, schema: z.ZodType): object {
  const { $schema: _, ...written } = z.toJSONSchema(schema, { io: 'input' });
  return { [type]: { schema: written } };
}

const DESCRIPTION =
  `Each operation takes a JSON body of at most ${MAX_BODY_BYTES / 1024} KiB. An unknown key is an error. Null is the ` +
  'same as leaving an optional key out, unless the key says otherwise.';

const RETRY_RULES =
  'Retry `in-progress` and `too-many-replies` after their `Retry-After`, and any 503 or lost reply after a pause. ' +
  'Send the same `Idempotency-Key` again, or a charge, a hold or a top-up with no `id` can count twice. ' +
  'A retry mends no other error. The cause of a 500 is in the log of the gateway.';

const IDEMPOTENCY_KEY = {
  name: 'Idempotency-Key',
  in: 'header',
  description:
    'Unique to one call, such as a UUID. For ten minutes, a retry of an allowed charge or hold gets the first reply ' +
    'and counts nothing more. A refusal is judged anew. The key with another body gets `idempotency-conflict`, and ' +
    'a retry whose first request has had no reply for five seconds gets `in-progress`. A top-up with no `id` takes ' +
    'the key as its id.',
  schema: { type: 'string', minLength: 1, maxLength: 255 },
};

/** In Markdown, which OpenAPI's descriptions are. */
function describeErrors(): string {
  const codes = Object.entries(STATUSES);
  const lines = [...new Set(Object.values(STATUSES))].sort().map((status) => {
    const names = codes.flatMap(([code, itsStatus]) => (itsStatus === status ? [`\`${code}\``] : []));
    return `- ${status}: ${names.join(', ')}`;
  });
  return ['An error. `detail` says what was wrong, and `code` is stable:', lines.join('\n'), RETRY_RULES].join('\n\n');
}

export function openApiDocument(): object {
  const paths = Object.entries<Operation>(OPERATIONS).map(([name, operation]) => {
    const { summary, request, reply, textType, takesIdempotencyKey } = operation;
    const post = {
      operationId: name,
      summary,
      ...(CHARGE_PATHS.includes(`/v1/${name}`) && { security: [{ secret: [] }, { chargeSecret: [] }] }),
      parameters: takesIdempotencyKey ? [IDEMPOTENCY_KEY] : [],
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
    info: { title: 'grantquota decision API', version: '1', description: DESCRIPTION },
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
          description: describeErrors(),
          content: content('application/problem+json', problemReply),
        },
      },
    },
  };
}
