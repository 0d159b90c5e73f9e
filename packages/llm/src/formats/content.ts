import { deeper } from '../body-limits.js';
import { fields, isObject, items, type JsonObject } from '../json.js';
import { kindOf } from '../media/media.js';
import type { Tally } from '../tally.js';
import { tallyToolCall } from './tools.js';

/** In a field that is not known to be input, shorter strings are taken for ids and settings. */
export const MIN_STRAY_LENGTH = 64;

/** `{ url }` or the URL itself. */
const urlOf = (value: unknown): unknown => (isObject(value) ? value.url : value);

function tallySource(block: JsonObject, tally: Tally, depth: number): void {
  const source = fields(block.source);
  if (source.type === 'text' || source.type === 'content') tallyContent(source.data ?? source.content, tally, depth);
  else tally.media({ kind: block.type === 'image' ? 'image' : 'file', source: source.data });
}

/** Every field is looked at, whatever the block's `type`, so that text cannot ride along with an image for free. */
function tallyBlock(block: JsonObject, tally: Tally, depth: number): void {
  for (const name in block) {
    const value = block[name];
    if (value === null || value === undefined) continue;
    switch (name) {
      case 'type':
        if (value === 'tool_result') tally.parts.toolUse++;
        if (value === 'tool_reference')
          tally.loadedTools = (tally.loadedTools ?? new Set()).add(block.tool_name ?? block.name);
        break;
      case 'text':
      case 'content':
      case 'thinking':
      case 'refusal':
      case 'title':
      case 'context':
      case 'tool':
        tallyContent(value, tally, depth);
        break;
      case 'image_url':
        tally.media({
          kind: 'image',
          source: urlOf(value),
          isLowDetail: (fields(value).detail ?? block.detail) === 'low',
        });
        break;
      case 'input_audio':
      case 'audio_url':
        tally.media({ kind: 'audio', source: fields(value).data ?? urlOf(value) });
        break;
      case 'video_url':
        tally.media({ kind: 'video', source: urlOf(value) });
        break;
      case 'file':
        tally.media({ kind: 'file', source: fields(value).file_data });
        break;
      case 'file_data':
      case 'document_url':
      case 'url':
        if (name !== 'url' || block.type === 'file') tally.media({ kind: kindOf(block.mediaType), source: value });
        else tally.text(value);
        break;
      case 'file_id':
      case 'file_url':
        tally.media({ kind: block.type === 'input_image' ? 'image' : 'file', source: undefined });
        break;
      case 'source':
        if (isObject(value)) tallySource(block, tally, depth);
        else tally.text(value);
        break;
      case 'input':
        tallyToolCall(block.name, value, tally, depth);
        break;
      case 'encrypted_content':
      case 'encrypted_index':
        tally.encrypted(value);
        break;
      case 'data':
        if (block.type === 'redacted_thinking') tally.encrypted(value);
        else tally.strings(value, depth);
        break;
      case 'cache_control':
        tally.cacheControl(value);
        tally.strings(value, depth, MIN_STRAY_LENGTH);
        break;
      case 'signature':
        break;
      default:
        tally.strings(value, depth, MIN_STRAY_LENGTH);
    }
  }
}

/**
 * A message's content: text, or a list of blocks. OpenAI's and Anthropic's blocks do not clash, and gateways accept
 * either, so one walk serves both.
 */
export function tallyContent(content: unknown, tally: Tally, depth = 0): void {
  if (typeof content === 'string') {
    tally.text(content);
    return;
  }
  for (const block of items(content)) {
    if (isObject(block)) tallyBlock(block, tally, deeper(depth));
    else tally.strings(block, depth);
  }
}
