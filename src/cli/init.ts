import { writeFile } from 'node:fs/promises';
import { ConfigError } from '../config/error.ts';

export interface InitOptions {
  readonly config: string;
  readonly keys?: boolean;
  readonly provider?: keyof typeof PROVIDERS;
  readonly upstream?: string;
}

export const PROVIDERS = {
  openai: { url: 'https://api.openai.com', header: 'authorization: Bearer', variable: 'OPENAI_API_KEY' },
  anthropic: { url: 'https://api.anthropic.com', header: 'x-api-key:', variable: 'ANTHROPIC_API_KEY' },
  gemini: { url: 'https://generativelanguage.googleapis.com', header: 'x-goog-api-key:', variable: 'GEMINI_API_KEY' },
};

const HEAD = `# See the limits that result:  grantquota check
# Run the gateway:             grantquota serve
# A running gateway reloads this file when it changes.
# Any value can come from the environment, written as \${NAME}.

# Where the gateway listens. In a container, use 0.0.0.0:8080.
listen: 127.0.0.1:8080
`;

const KEYS = `# Each agent sends a key of its own, from: grantquota key create USER AGENT
auth:
  keys: true
`;

const TOKENS = `# Callers send a JWT access token from your authorization server.
auth:
  # Exactly as in the tokens' iss and aud claims.
  issuer: https://login.example.com/
  audience: https://api.example.com
  # The OAuth client ids of your own apps. Their calls are the person's; every other client is an agent.
  firstParty: [web-app]
  # To accept keys from \`grantquota key create\` too:
  # keys: true
`;

const MODEL_BUDGET = `policy:
  # Each user's budget, for all of their agents together.
  user:
    - { limit: $20, resets: monthly }
  # The most of that budget that one agent may use.
  agentShare: 50%
  # Nobody calls in person here, so nothing is kept back from agents.
  reserve: 0%

# Each model call is charged what the provider reports.
routes:
  - { match: POST /*, meter: llm }
`;

const API_QUOTA = `policy:
  # Each user's quota, for the person and their agents together. Every limit in the list applies.
  user:
    - { limit: 100, per: 1m }
    # Budgets in money and in a unit of your own, and a limit on calls in flight.
    # - { limit: $20, resets: monthly }
    # - { limit: 2000000, unit: tokens, resets: monthly, timeZone: Europe/Berlin }
    # - { concurrent: 10 }
  # The most of that quota that one agent may use.
  agentShare: 50%
  # The part that agents, all together, never get.
  reserve: 20%
  # To try it on live traffic: refuse nothing, not even a missing token, and log what would have been.
  # shadow: true
  # A company that runs agents, counted across all of your users.
  # operators:
  #   acme:
  #     clients: [acme-agent]
  #     limits: [{ limit: 1000, per: 1m }]

# The first match wins. Any other call needs a token and costs 1.
# routes:
#   - { match: POST /reports/:id/export, cost: 5 }
#   - { match: /static/*, access: exempt }
#   # An estimate. Your API reports the true cost in a header or trailer, as in Grantquota-Cost: tokens=1234
#   - { match: POST /chat, cost: { tokens: 4000 } }
#   # Calls to OpenAI, Anthropic or Gemini, charged the tokens and money that each response reports.
#   - { match: POST /v1/*, meter: llm }

# An MCP server at the upstream. Its tools draw on the same quota; handshakes and lists are free.
# mcp:
#   path: /mcp
#   tools: { deep_search: { cost: 10 } }

# The page where users see their agents and set each one's share, at /_quota/account.
# Register an OpenID Connect client with the redirect URI that \`grantquota check\` prints.
# publicUrl: https://api.example.com
# account:
#   login:
#     clientId: quota-page
#     clientSecret: \${LOGIN_CLIENT_SECRET}
#     sessionSecret: \${SESSION_SECRET}

# Prometheus metrics, at /metrics. A secret turns on the console and the decision API there too.
# admin:
#   listen: 127.0.0.1:9464

# Shares, pauses and use are kept in grantquota.db, beside this file.
# Gateways that share a quota need PostgreSQL, as counters: postgres://…, or Redis or Valkey beside it.
# counters: redis://127.0.0.1:6379
# settings: postgres://grantquota@127.0.0.1:5432/grantquota
`;

const WRITE_ERRORS: Record<string, string> = {
  EEXIST: 'already exists, and was left as it is; name another file with --config',
  ENOENT: 'its directory does not exist; create that first',
  EACCES: 'this user has no permission to write there',
};

/** Writes a starter config, never over an existing file. Returns what to do next. */
export async function init({ config: file, keys, provider: name, upstream }: InitOptions): Promise<string> {
  const provider = name && PROVIDERS[name];
  const sections = provider
    ? [
        `# The model provider. Only the gateway knows its key.
upstream: ${upstream ?? provider.url}
upstreamHeaders:
  ${provider.header} \${${provider.variable}}
`,
        KEYS,
        MODEL_BUDGET,
      ]
    : [`# Your API.\nupstream: ${upstream ?? 'http://127.0.0.1:3000'}\n`, keys ? KEYS : TOKENS, API_QUOTA];
  await writeFile(file, [HEAD, ...sections].join('\n'), { flag: 'wx' }).catch((cause: NodeJS.ErrnoException) => {
    throw new ConfigError(`${file}: ${WRITE_ERRORS[cause.code ?? ''] ?? cause.message}`, { cause });
  });
  if (!provider && !keys) return 'Put in your upstream and issuer, then see its limits with `grantquota check`.';
  const start = `run \`grantquota serve\`${provider ? ` with ${provider.variable} set` : ''}`;
  return `Make a key for each agent with \`grantquota key create USER AGENT\`, and ${start}.`;
}
