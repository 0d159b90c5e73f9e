import { LlmRequest, loadPriceList, warmUp } from '@tokenweir/llm';
import { expect, test } from 'vitest';

test('warming up, with the price list or without, changes no count', () => {
  warmUp();
  loadPriceList();
  warmUp();
  const request = new LlmRequest({ model: 'gpt-4o', input: 'Hello world' }, '/v1/embeddings');
  expect(request.count('gpt-4o').inputTokens).toBe(2);
});
