import { asCount, asObject, asObjects, asText, type JsonObject } from '../json.ts';
import { divide } from '../usage.ts';
import { type Format, type PaidTools, withOtherTool } from './format.ts';

/** Vertex AI's names for service tiers. */
const TIERS = new Map<unknown, string>([
  ['ON_DEMAND_PRIORITY', 'priority'],
  ['ON_DEMAND_FLEX', 'flex'],
]);

const SEARCH_TOOL = /^google_?search/i;
const OTHER_PAID_TOOL = /^(?:google_?maps|enterprise_?web_?search|(?:exa|parallel)_?ai_?search|retrieval)$/i;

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
    const members = asObjects([body.get('tools')].flat()).flatMap((tool) => Object.entries(tool));
    const offers = (pattern: RegExp) => members.some(([key, value]) => value !== null && pattern.test(key));
    const searches = offers(SEARCH_TOOL);
    const tools: PaidTools = { fees: searches ? ['webSearch'] : [] };
    if (!offers(OTHER_PAID_TOOL)) return tools;
    // These tools may list their queries as if they were Google Search's.
    return withOtherTool(searches ? tools : { fees: [], assumed: { webSearch: 0 } });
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
  const count = (key: string) =>
    new Set(candidates.flatMap(({ groundingMetadata }) => asObject(groundingMetadata)[key]).filter(asText)).size;
  return count('webSearchQueries') + count('imageSearchQueries');
}

function tokensOf(modality: string, details: unknown): number {
  return asCount(asObjects(details).find((detail) => detail.modality === modality)?.tokenCount);
}
