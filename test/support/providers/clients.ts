import Anthropic from '@anthropic-ai/sdk';
import { GoogleGenAI } from '@google/genai';
import OpenAI from 'openai';
import type { Api } from './formats.ts';

export interface Call {
  api: Api;
  model: string;
  prompt: string;
  stream?: boolean;
  /** The bound on output. Anthropic requires one. */
  maxTokens?: number;
  /** Asks Chat Completions for a stream's usage, or says not to send it. */
  includeUsage?: boolean;
  /** For the clients of OpenAI and Anthropic. */
  retries?: number;
  headers?: Record<string, string>;
  signal?: AbortSignal;
}

/** Where a client calls, and with what as its API key. */
export interface Target {
  url: string;
  apiKey: string;
  fetch?: typeof fetch;
}

/** How often each client sends a request that gets 429 or 500. */
export const ATTEMPTS = 3;

const openAi = ({ url, apiKey, fetch }: Target) => new OpenAI({ baseURL: `${url}/v1`, apiKey, fetch });

const CLIENTS = {
  chat: {
    send: (target, { model, prompt, stream, maxTokens, includeUsage }, options) =>
      openAi(target).chat.completions.create(
        {
          model,
          messages: [{ role: 'user', content: prompt }],
          stream,
          max_completion_tokens: maxTokens,
          ...(stream && includeUsage !== undefined && { stream_options: { include_usage: includeUsage } }),
        },
        options,
      ),
    textOf: ({ choices: [choice] }) => (choice?.message ?? choice?.delta)?.content,
  },
  responses: {
    send: (target, { model, prompt, stream, maxTokens }, options) =>
      openAi(target).responses.create({ model, input: prompt, stream, max_output_tokens: maxTokens }, options),
    textOf: (part) => part.output_text ?? part.delta,
  },
  embeddings: {
    send: (target, { model, prompt }, options) =>
      openAi(target).embeddings.create({ model, input: prompt, encoding_format: 'float' }, options),
    textOf: () => '',
  },
  anthropic: {
    send: ({ url, apiKey, fetch }, { model, prompt, stream, maxTokens = 16_000 }, options) =>
      new Anthropic({ baseURL: url, apiKey, authToken: null, fetch }).messages.create(
        { model, messages: [{ role: 'user', content: prompt }], stream, max_tokens: maxTokens },
        options,
      ),
    textOf: (part) => (part.content?.[0] ?? part.delta)?.text,
  },
  gemini: {
    send: (target, { model, prompt, stream, maxTokens }, { headers, signal }) =>
      gemini(target, headers).models[stream ? 'generateContentStream' : 'generateContent']({
        model,
        contents: prompt,
        config: { maxOutputTokens: maxTokens, abortSignal: signal },
      }),
    textOf: (part) => part.candidates?.[0].content.parts[0].text,
  },
};

/** Unlike the others, this client retries only if it is told to. */
export function gemini({ url, apiKey, fetch }: Target, headers = {}) {
  const retryOptions = { attempts: ATTEMPTS, initialDelay: 0.001, maxDelay: 0.001 };
  return new GoogleGenAI({ apiKey, vertexai: false, httpOptions: { baseUrl: url, headers, retryOptions, fetch } });
}

/**
 * Makes a call with its provider's official client. It gives the response or each event of the stream, the model's
 * text in them, and what the client threw. `onText` hears the text so far.
 */
export async function callModel(target: Target, call: Call, onText?: (text: string) => void) {
  const { send, textOf } = CLIENTS[call.api];
  const headers = { 'accept-encoding': 'gzip, br', ...call.headers };
  const result = { parts: [], text: '', error: undefined };
  try {
    const response = await send(target, call, {
      headers,
      signal: call.signal,
      maxRetries: call.retries ?? ATTEMPTS - 1,
    });
    // Gemini's client adds the response's headers to each part.
    for await (const { sdkHttpResponse: _, ...part } of call.stream ? response : [response]) {
      result.parts.push(part);
      result.text += textOf(part) ?? '';
      onText?.(result.text);
    }
  } catch (error) {
    result.error = error;
  }
  return result;
}
