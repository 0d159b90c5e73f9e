import { processWide } from '@tokenweir/common';
import { NO_HINTS } from './hints.js';
import { Pricing } from './prices/pricing.js';
import { LlmRequest } from './request.js';
import { ResponseReader } from './response/reader.js';

const MODEL = 'gpt-4o';
/** V8 optimises the counter, and tiktoken's WebAssembly, once they have run this much. */
const REQUESTS = 10;
const MESSAGES = 200;
const REPLY = JSON.stringify({ model: MODEL, choices: [], usage: { prompt_tokens: 1, completion_tokens: 1 } });

/** It has each kind of character, and words that are new, so that tiktoken is asked about them. */
function messageOf(number: number): object {
  const word = [...String(number)].map((digit) => 'aeioubdlst'[Number(digit)]).join('');
  return { role: 'user', content: `Re${word}ing  1,234 un${word}ly "${word}_${word}" (it's na${word}ïve, 好 😀).\n\n` };
}

/** Loads the usual encoding and runs what a first request will run, so that the request need not wait for either. */
export function warmUp(): void {
  for (let request = 0; request < REQUESTS; request++) {
    const messages = Array.from({ length: MESSAGES }, (_, index) => messageOf(request * MESSAGES + index));
    new LlmRequest({ model: MODEL, messages }, '/v1/chat/completions').count(MODEL);
  }

  for (const reply of [REPLY, `data: ${REPLY}\n\n`]) {
    const reader = new ResponseReader();
    reader.write(Buffer.from(reply));
    reader.usage();
  }

  // Only a limit on dollars loads the price list.
  if (!processWide<{ library?: unknown }>('prices', {}).library) return;
  new Pricing({}, () => {}).tariffOf({ at: Date.now(), modelId: MODEL, provider: undefined, hints: NO_HINTS });
}
