/** Each operation is a model call to the simulated provider, whose answer is checked. */

import assert from 'node:assert/strict';
import { createUpstream } from 'tokenweir/upstream';
import { chatBody, excerpt } from '../support/prompts.js';
import { REPLY } from '../support/replies.js';
import { inParallel, type Work } from './work.js';

const EXPECTED = JSON.stringify(REPLY);
const headers = { 'content-type': 'application/json' };

const baseUrlOf = (port: number): string => `http://127.0.0.1:${port}/v1`;

export function upstreamFetch(port: number): typeof fetch {
  return createUpstream({ targets: [{ name: 'local', baseURL: baseUrlOf(port), apiKey: false }] }).fetch;
}

export function fetching(send: typeof fetch, port: number, callers: number, bytes = 2000): Work {
  const url = `${baseUrlOf(port)}/chat/completions`;
  return inParallel(callers, async () => {
    const response = await send(url, { method: 'POST', headers, body: chatBody([excerpt(bytes)]) });
    assert.equal(await response.text(), EXPECTED);
  });
}
