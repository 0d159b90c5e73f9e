import { deeper } from '../body-limits.js';
import { fields, isObject, items, type JsonObject } from '../json.js';
import type { Tally } from '../tally.js';

/** A longer keyword, type or title is text all the same. */
const MAX_STRUCTURE_LENGTH = 64;

/** Adds the text of a JSON schema and counts its properties. Returns the number of its keywords. */
function tallySchema(schema: unknown, tally: Tally, isOutput: boolean, depth: number): number {
  if (!isObject(schema)) return 0;
  let keywords = 0;
  for (const keyword in schema) {
    const value = schema[keyword];
    keywords++;
    switch (keyword) {
      case 'properties':
      case 'patternProperties':
      case '$defs':
      case 'definitions':
        for (const name of Object.keys(fields(value))) {
          if (isOutput) keywords++;
          else tally.parts.property++;
          tally.text(name);
          keywords += tallySchema((value as JsonObject)[name], tally, isOutput, deeper(depth));
        }
        break;
      case 'items':
      case 'prefixItems':
      case 'additionalProperties':
      case 'anyOf':
      case 'any_of':
      case 'oneOf':
      case 'allOf':
      case 'not':
        for (const each of items(value)) keywords += tallySchema(each, tally, isOutput, deeper(depth));
        break;
      // The cost of these is in the model's overhead per keyword.
      case 'type':
      case 'required':
      case 'title':
      case 'nullable':
      case 'propertyOrdering':
      case '$schema':
        tally.strings(value, depth, MAX_STRUCTURE_LENGTH);
        break;
      default:
        if (keyword.length >= MAX_STRUCTURE_LENGTH) tally.text(keyword);
        tally.json(value, depth);
    }
  }
  return keywords;
}

/** A function's declaration, in any format's spelling. */
export function tallyFunction(declaration: JsonObject, tally: Tally): void {
  const { name, description, parameters, input_schema, parametersJsonSchema, parameters_json_schema } = declaration;
  tally.parts.toolPrompt = 1;
  tally.parts.tool++;
  tally.text(name);
  tally.text(description);
  const schema = parameters ?? input_schema ?? parametersJsonSchema ?? parameters_json_schema;
  tally.parts.keyword += tallySchema(schema, tally, false, 0);
  // Examples, and the grammar of a custom tool.
  tally.json(declaration.input_examples ?? declaration.format);
}

function kindOfTool(type: string): 'webSearch' | 'builtInTool' | 'hostedTool' {
  if (/web_(search|fetch)/.test(type)) return 'webSearch';
  return /^(bash|text_editor|computer|memory|local_shell|apply_patch)/.test(type) ? 'builtInTool' : 'hostedTool';
}

/** A list of OpenAI or Anthropic tools. Those that the provider runs bring input that the body does not show. */
export function tallyTools(tools: unknown, tally: Tally, depth = 0): void {
  let hasDeferred = false;
  for (const item of items(tools)) {
    const tool = fields(item);
    const { type = 'function' } = tool;
    if (type === 'namespace') {
      tally.text(tool.description);
      tallyTools(tool.tools, tally, deeper(depth));
    } else if (type !== 'function' && type !== 'custom' && type !== null) {
      tally.allow(kindOfTool(typeof type === 'string' ? type : ''));
    } else if (tool.defer_loading !== true || tally.loadedTools?.has(tool.name)) {
      tallyFunction(fields(tool.function ?? tool.custom ?? tool), tally);
    }
    tally.cacheControl(tool.cache_control);
    hasDeferred ||= tool.defer_loading === true;
  }
  if (hasDeferred) tally.parts.extraToolPrompt++;
}

export function tallyToolChoice(choice: unknown, tally: Tally): void {
  const type = isObject(choice) ? choice.type : choice;
  const isForced = type === 'any' || type === 'tool' || type === 'required' || type === 'function';
  if (isForced) tally.parts.forcedTool = tally.parts.toolPrompt;
}

/** `{ name, description, schema }`, the schema that the output has to follow. */
export function tallyOutputSchema(format: unknown, tally: Tally): void {
  const { name, description, schema } = fields(format);
  if (!isObject(schema)) return;
  tally.parts.schemaPrompt = 1;
  tally.text(name);
  tally.text(description);
  tally.parts.schemaKeyword += tallySchema(schema, tally, true, 0);
}

/** A call to a tool, with its arguments as JSON text or as a value. */
export function tallyToolCall(name: unknown, input: unknown, tally: Tally, depth = 0): void {
  tally.parts.toolUse++;
  tally.text(name);
  tally.json(input, depth);
}
