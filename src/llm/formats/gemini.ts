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
  request(body) {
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
  request: () => ({ maxOutput: 0 }),
};

function tokensOf(modality: string, details: unknown): number {
  return asCount(asObjects(details).find((detail) => detail.modality === modality)?.tokenCount);
}
