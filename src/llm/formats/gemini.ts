import { BadRequest } from '../fault.ts';
import { asCount, asObject, asObjects } from '../json.ts';
import { divide } from '../usage.ts';
import type { Format } from './format.ts';

/** Vertex AI's names for service tiers. */
const TIERS = new Map<unknown, string>([
  ['ON_DEMAND_PRIORITY', 'priority'],
  ['ON_DEMAND_FLEX', 'flex'],
]);

/** generateContent and streamGenerateContent. Requests may spell each key in camel case or snake case. */
export const gemini: Format = {
  request(body, query) {
    checkQuery(query);
    const config = body.object('generationConfig', 'generation_config');
    return {
      tier: body.name('serviceTier', 'service_tier'),
      maxOutput: config.bound('maxOutputTokens', 'max_output_tokens'),
      answers: config.copies('candidateCount', 'candidate_count'),
    };
  },
  message: ({ modelVersion, usageMetadata, candidates, error }) => ({
    model: modelVersion,
    tier: TIERS.get(asObject(usageMetadata).trafficType),
    usage: usageMetadata,
    output: candidates,
    failed: Boolean(error),
  }),
  usage(usage) {
    const input = asCount(usage.promptTokenCount) + asCount(usage.toolUsePromptTokenCount);
    const output = asCount(usage.candidatesTokenCount) + asCount(usage.thoughtsTokenCount);
    const cachedAudio = tokensOf('AUDIO', usage.cacheTokensDetails);
    return {
      ...divide(input, 'input', {
        cachedAudioInput: cachedAudio,
        audioInput: tokensOf('AUDIO', usage.promptTokensDetails) - cachedAudio,
        cachedInput: asCount(usage.cachedContentTokenCount) - cachedAudio,
      }),
      ...divide(Math.max(output, input > 0 ? asCount(usage.totalTokenCount) - input : 0), 'output', {
        audioOutput: tokensOf('AUDIO', usage.candidatesTokensDetails),
        imageOutput: tokensOf('IMAGE', usage.candidatesTokensDetails),
      }),
    };
  },
};

/** embedContent and batchEmbedContents, whose responses may have no usage. */
export const geminiEmbeddings: Format = {
  ...gemini,
  request(_body, query) {
    checkQuery(query);
    return { maxOutput: 0 };
  },
};

/** Google's APIs let a query leave fields out of the response, or ask for it in binary. */
function checkQuery(query: string): void {
  for (const [key, value] of new URLSearchParams(query)) {
    if (/^\$?fields$/i.test(key) || (/^\$?alt$/i.test(key) && !/^(?:sse$|json\b)/.test(value))) {
      throw new BadRequest(
        'cannot-meter',
        'A metered call cannot have fields in its query, and alt must be sse or json.',
      );
    }
  }
}

function tokensOf(modality: string, details: unknown): number {
  return asCount(asObjects(details).find((detail) => detail.modality === modality)?.tokenCount);
}
