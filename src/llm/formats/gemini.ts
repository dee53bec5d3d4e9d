import { asCount, asObject, asObjects, asText, type JsonObject } from '../json.ts';
import { divide } from '../usage.ts';
import type { Format } from './format.ts';

/** Vertex AI's names for service tiers. */
const TIERS = new Map<unknown, string>([
  ['ON_DEMAND_PRIORITY', 'priority'],
  ['ON_DEMAND_FLEX', 'flex'],
]);

const SEARCH_TOOL = /^google_?search/i;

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
  tools(body) {
    const tools = asObjects([body.get('tools')].flat());
    return { fees: tools.some((tool) => Object.keys(tool).some((key) => SEARCH_TOOL.test(key))) ? ['webSearch'] : [] };
  },
  message({ modelVersion, usageMetadata, candidates, error }) {
    const { trafficType, serviceTier } = asObject(usageMetadata);
    const answers = asObjects(candidates);
    return {
      model: modelVersion,
      tier: TIERS.get(trafficType) ?? serviceTier,
      usage: usageMetadata,
      // The outline of a large response has its candidates, but not their content.
      output: answers.some(({ content }) => content === null) ? null : candidates,
      toolUse: { listed: { webSearch: countSearches(answers) } },
      failed: Boolean(error),
    };
  },
  usage(usage) {
    const input = asCount(usage.promptTokenCount) + asCount(usage.toolUsePromptTokenCount);
    const output = asCount(usage.candidatesTokenCount) + asCount(usage.thoughtsTokenCount);
    const cachedAudio = tokensOf('AUDIO', usage.cacheTokensDetails);
    // Embeddings spell it `promptTokenDetails`.
    const uncached = (modality: string) =>
      tokensOf(modality, usage.promptTokensDetails ?? usage.promptTokenDetails) +
      tokensOf(modality, usage.toolUsePromptTokensDetails) -
      tokensOf(modality, usage.cacheTokensDetails);
    return {
      ...divide(input, 'input', {
        cachedAudioInput: cachedAudio,
        audioInput: uncached('AUDIO'),
        cachedInput: asCount(usage.cachedContentTokenCount) - cachedAudio,
        imageInput: uncached('IMAGE') + uncached('DOCUMENT'),
        videoInput: uncached('VIDEO'),
      }),
      ...divide(Math.max(output, input > 0 ? asCount(usage.totalTokenCount) - input : 0), 'output', {
        audioOutput: tokensOf('AUDIO', usage.candidatesTokensDetails),
        imageOutput: tokensOf('IMAGE', usage.candidatesTokensDetails),
        videoOutput: tokensOf('VIDEO', usage.candidatesTokensDetails),
      }),
    };
  },
};

/** embedContent and batchEmbedContents, whose responses may have no usage. */
export const geminiEmbeddings: Format = {
  ...gemini,
  request: () => ({ maxOutput: 0 }),
};

/** Google bills neither an empty query nor a repeated one. */
function countSearches(candidates: readonly JsonObject[]): number {
  const queries = candidates.flatMap(({ groundingMetadata }) => asObject(groundingMetadata).webSearchQueries);
  return new Set(queries.filter(asText)).size;
}

function tokensOf(modality: string, details: unknown): number {
  return asCount(asObjects(details).find((detail) => detail.modality === modality)?.tokenCount);
}
