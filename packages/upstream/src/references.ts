/** Finds the strings of a request that may point a provider to something: an address, or the id of a stored thing. */

import { isUtf8 } from 'node:buffer';
import { parseJson } from '@tokenweir/llm';
import type { ProviderRequest } from '@tokenweir/wire';

export interface Reference {
  /** The names of its field's parent and of the field, in lower case and with no underscores: `filedata.fileuri`. */
  readonly place: string;
  readonly value: string;
}

/** A string in one of these fields is text for the model to read. The `source` of a search result is only its label. */
const TEXT =
  /\.(texts?|contents?|inputs?|(negative)?prompt|suffix|instructions|system(instruction)?|preamble|message|query|queries|documents|title|context|description|thinking|reasoning(content)?|output|result|error|stdout|stderr|code|commands?|citedtext|stop(sequences)?)$|^variables\.|^(content|searchresult|citations)\.source$/;
/** Everything under these is the client's own data: tools' arguments, results and schemas, and labels. */
const DATA =
  /^(functioncall\.args|functionresponse\.response|(tooluse|content)\.input|content\.json|document\.data|(tools|function|functions|functiondeclarations)\.parameters|\.documents)$|\.(arguments|metadata|labels|inputexamples|\w*schema)$/;

/** No field of a provider's has a longer name. */
const MAX_NAME_LENGTH = 64;

const plain = (name: string): string =>
  name.length > MAX_NAME_LENGTH ? '' : name.toLowerCase().replace(/[^a-z\d]/g, '');

/** The place of the quote that closes the string which opens at `start`. */
function endOfString(json: string, start: number): number {
  for (let end = json.indexOf('"', start + 1); end !== -1; end = json.indexOf('"', end + 1)) {
    let backslashes = 0;
    while (json[end - backslashes - 1] === '\\') backslashes++;
    if (backslashes % 2 === 0) return end;
  }
  return json.length;
}

function stringAt(json: string, start: number, end: number): string {
  const text = json.slice(start + 1, end);
  return text.includes('\\') ? JSON.parse(`"${text}"`) : text;
}

/** It reads the text of valid JSON. The parsed value would hide all but the last of two fields with one name. */
function* referencesInJson(json: string): Generator<Reference> {
  const outer: (typeof field)[] = [];
  let field = { name: '', place: '.', isData: false };
  let [start, end] = [0, 0];
  let isValue = false;
  for (let at = 0; at < json.length; at++) {
    const char = json[at];
    if (char === '"') {
      start = at;
      end = at = endOfString(json, start);
      isValue = true;
    } else if (char === ':') {
      const parent = outer.at(-1)!;
      const name = plain(stringAt(json, start, end));
      const place = `${parent.name}.${name}`;
      field = { name, place, isData: parent.isData || DATA.test(place) };
      isValue = false;
    } else if (char === '{') {
      outer.push(field);
    } else if (char === ',' || char === ']' || char === '}') {
      if (isValue && !field.isData && !TEXT.test(field.place))
        yield { place: field.place, value: stringAt(json, start, end) };
      if (char === '}') field = outer.pop()!;
      isValue = false;
    }
  }
}

/** A body in another charset is read as the middleware has decoded it. */
function jsonTextOf({ json, message: { body } }: ProviderRequest): string {
  const text = String(body);
  const isPlain = !Buffer.isBuffer(body) || (isUtf8(body) && !body.includes(0));
  return isPlain || parseJson(text.trimStart()) !== undefined ? text : JSON.stringify(json);
}

/** Those of its query, and of its form or its JSON. */
export function* referencesIn(request: ProviderRequest): Generator<Reference> {
  for (const [name, value] of [...request.url.searchParams, ...(request.formFields ?? [])]) {
    const place = `.${plain(name)}`;
    if (!TEXT.test(place)) yield { place, value };
  }
  if (request.json) yield* referencesInJson(jsonTextOf(request));
}
