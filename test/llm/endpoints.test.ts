import { endpointOf } from '@tokenweir/llm';
import { expect, test } from 'vitest';

test.each([
  ['/llm/v1/chat/completions/?x=1', undefined, '/chat/completions'],
  ['/v1/messages/count_tokens', '/v1', '/messages/count_tokens'],
  ['/v1beta/models/gemini-2.5-flash:generateContent', '/v1beta', '/models/gemini-2.5-flash:generateContent'],
  ['/v2/embed', '/v2', '/embed'],
  ['/api/chat', undefined, '/api/chat'],
  ['/model/arn%3Aaws%2Fnova/converse', undefined, '/model/arn%3Aaws%2Fnova/converse'],
])('%s is forwarded, as %s and %s', (url, version, path) => {
  expect(endpointOf(url)).toMatchObject({ isForwarded: true, shared: { version, path } });
});

test.each([
  ['/v1/Chat/Completions', 'openai-chat'],
  ['/v1/%6Dessages', 'anthropic-messages'],
  ['/v1beta/tunedModels/mine:generateContent', 'gemini'],
  ['/model/..%2F../converse', 'bedrock-converse'],
  ['/v1/messages/batches', 'anthropic-messages-batch'],
  ['/v1/responses/resp_1', undefined],
  ['/v1/files', undefined],
])('%s is not forwarded, and has the format %s', (url, name) => {
  const { isForwarded, format } = endpointOf(url);
  expect({ isForwarded, name: format?.name }).toEqual({ isForwarded: false, name });
});

test.each([
  ['/v1/audio/transcriptions', { takesForm: true, hasDefaultModel: true, isManagement: false }],
  ['/v1/responses', { takesForm: false, hasDefaultModel: true, isManagement: false }],
  ['/survey/responses', { takesForm: false, hasDefaultModel: false, isManagement: false }],
  ['/v1/fine_tuning/jobs', { takesForm: false, hasDefaultModel: false, isManagement: true }],
])('%s is %j', (url, facts) => expect(endpointOf(url)).toMatchObject(facts));
