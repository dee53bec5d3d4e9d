import { memoize } from '../common/memoize.ts';
import { anthropic } from './formats/anthropic.ts';
import type { Format } from './formats/format.ts';
import { gemini, geminiEmbeddings } from './formats/gemini.ts';
import { chat, embeddings, responses } from './formats/openai.ts';

export interface Endpoint {
  readonly format: Format;
  /** The model that the path names, for Gemini and Azure. The provider then ignores any in the body. */
  readonly model: string | undefined;
}

const MAX_PATH_LENGTH = 1024;

const FREE = /(?:\/messages\/count_tokens|\/responses\/input_tokens|\/moderations|:countTokens|:computeTokens)$/;

/** Only the end of a path counts, since compatible servers each have their own prefix. */
const FORMATS: readonly (readonly [RegExp, Format])[] = [
  [/\/completions$/, chat],
  [/\/responses(?:\/compact)?$/, responses],
  [/\/embeddings$/, embeddings],
  [/\/messages$/, anthropic],
  [/\/[^/:]+:(?:generateContent|streamGenerateContent)$/, gemini],
  [/\/[^/:]+:(?:embedContent|batchEmbedContents)$/, geminiEmbeddings],
];

const MODEL_IN_PATH = /\/(?:deployments|engines)\/(.+?)\/(?:chat\/)?\w+$|\/([^/:]+):\w+$/;

/** What a POST to this path does, if it is known. */
export const endpointOf = memoize((target): Endpoint | 'free' | undefined => {
  const [written = ''] = target.split('?', 1);
  const path = written.replace(/%3A/gi, ':').replace(/%40/g, '@').replace(/\/$/, '');
  // With other escapes, `;`, `#` or `..`, a server might take the path for another that costs more.
  if (path.length > MAX_PATH_LENGTH || /[^\w.:/@~+-]|\/\.\.?(?:\/|$)/.test(path)) return undefined;
  if (FREE.test(path)) return 'free';
  const format = FORMATS.find(([pattern]) => pattern.test(path))?.[1];
  const [, deployment, model] = MODEL_IN_PATH.exec(path) ?? [];
  return format && { format, model: deployment ?? model };
});
