import { event } from '../support/chat.js';
import { NOTE } from './agents.js';

/**
 * A model in each agent's wire format. It asks for the note with the agent's own tool, and then repeats what the tool gave.
 * Each function gives a body, or a list of events. `usage.input` leaves out cached tokens, and `usage.output` has the reasoning.
 */

const named = (data) => `event: ${data.type}\n${event(data)}`;
const answerFrom = (result) => `The tool gave ${JSON.stringify(result)}`;

export function openaiReply({ body, model, number }, usage) {
  const result = body.input.find(({ type }) => type === 'custom_tool_call_output');
  const item = result
    ? {
        type: 'message',
        id: `msg_${number}`,
        role: 'assistant',
        content: [{ type: 'output_text', text: answerFrom(result.output) }],
      }
    : {
        type: 'custom_tool_call',
        id: `ctc_${number}`,
        call_id: `call_${number}`,
        name: 'exec',
        input: `text(await tools.exec_command({ cmd: 'cat ${NOTE.name}' }))`,
      };
  const response = { id: `resp_${number}`, object: 'response', model };
  const input = usage.input + usage.cacheRead;
  const reported = {
    input_tokens: input,
    input_tokens_details: { cached_tokens: usage.cacheRead },
    output_tokens: usage.output,
    output_tokens_details: { reasoning_tokens: usage.reasoning },
    total_tokens: input + usage.output,
  };
  return [
    { type: 'response.created', response: { ...response, status: 'in_progress', output: [], usage: null } },
    { type: 'response.output_item.done', output_index: 0, item },
    { type: 'response.completed', response: { ...response, status: 'completed', output: [item], usage: reported } },
  ].map(named);
}

export function anthropicReply({ body, model, number }, usage) {
  const result = body.messages.flatMap(({ content }) => content).find(({ type }) => type === 'tool_result');
  const block = result
    ? { type: 'text', text: '' }
    : { type: 'tool_use', id: `toolu_${number}`, name: 'Read', input: {} };
  const delta = result
    ? { type: 'text_delta', text: answerFrom(result.content) }
    : { type: 'input_json_delta', partial_json: JSON.stringify({ file_path: NOTE.name }) };
  const reported = {
    input_tokens: usage.input,
    cache_read_input_tokens: usage.cacheRead,
    cache_creation_input_tokens: usage.cacheWrite,
    output_tokens: 1,
  };
  const message = { id: `msg_${number}`, type: 'message', role: 'assistant', model, content: [], usage: reported };
  return [
    { type: 'message_start', message },
    { type: 'content_block_start', index: 0, content_block: block },
    { type: 'content_block_delta', index: 0, delta },
    { type: 'content_block_stop', index: 0 },
    {
      type: 'message_delta',
      delta: { stop_reason: result ? 'end_turn' : 'tool_use' },
      usage: { output_tokens: usage.output },
    },
    { type: 'message_stop' },
  ].map(named);
}

export function geminiReply({ url, body, model, number }, usage) {
  const replyOf = (part) => ({
    candidates: [{ content: { role: 'model', parts: [part] }, finishReason: 'STOP' }],
    usageMetadata: {
      promptTokenCount: usage.input + usage.cacheRead,
      cachedContentTokenCount: usage.cacheRead,
      candidatesTokenCount: usage.output - usage.reasoning,
      thoughtsTokenCount: usage.reasoning,
      totalTokenCount: usage.input + usage.cacheRead + usage.output,
    },
    modelVersion: model,
    responseId: `reply-${number}`,
  });
  // The agent first asks a small model how hard the task is, and picks a model by the answer.
  if (!url.includes(':stream')) {
    return replyOf({ text: JSON.stringify({ complexity_reasoning: 'It takes care.', complexity_score: 95 }) });
  }
  const result = body.contents.flatMap(({ parts }) => parts).find((part) => part.functionResponse);
  const part = result
    ? { text: answerFrom(result.functionResponse.response) }
    : { functionCall: { name: 'read_file', args: { file_path: NOTE.name } } };
  return [event(replyOf(part))];
}
