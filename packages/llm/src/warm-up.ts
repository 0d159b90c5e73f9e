import { processWide } from '@tokenweir/common';
import { Pricing } from './prices/pricing.js';
import { LlmRequest } from './request.js';
import { ResponseReader } from './response/reader.js';

const MODEL = 'gpt-4o';
/** It is long enough for V8 to compile the counter's loops, and has words that only tiktoken can count. */
const PROMPT = 'Tokenweir counts the 1,234 words of a prompt, "unhurriedly".\n'.repeat(1000);
const REPLY = JSON.stringify({ model: MODEL, choices: [], usage: { prompt_tokens: 1, completion_tokens: 1 } });

/** Loads the usual encoding and runs what a first request will run, so that the request need not wait for either. */
export function warmUp(): void {
  const body = { model: MODEL, messages: [{ role: 'user', content: PROMPT }] };
  const { hints } = new LlmRequest(body, '/v1/chat/completions').count(MODEL);

  for (const reply of [REPLY, `data: ${REPLY}\n\n`]) {
    const reader = new ResponseReader();
    reader.write(Buffer.from(reply));
    reader.usage();
  }

  // Only a limit on dollars loads the price list.
  if (!processWide<{ library?: unknown }>('prices', {}).library) return;
  new Pricing({}, () => {}).tariffOf({ at: Date.now(), modelId: MODEL, provider: undefined, hints });
}
