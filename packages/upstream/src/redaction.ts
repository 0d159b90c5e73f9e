/** Takes the operator's account out of the errors that the proxy passes on, and leaves their cause and their shape. */

import { isUtf8 } from 'node:buffer';
import { fields, isObject, parseJson } from '@tokenweir/llm';
import { type BodySource, isArriving, mapBody, type ResponseMessage } from '@tokenweir/wire';
import type { Target } from './target.js';

const HIDDEN = '[hidden]';
const ACCOUNT = '(?:organi[sz]ation|org|project|workspace|team|account|subscription|tenant|consumer|resource group)';

/** Each pattern, and what takes its place. Their repeats are bounded, because an error may quote a client's long text. */
const REDACTIONS: readonly (readonly [RegExp, string])[] = [
  // The names of resources at Google, Azure, Fireworks and AWS.
  [
    /\b(projects|subscriptions|resourceGroups|organizations|workspaces|accounts)(\/|%2F)(?!fireworks\/)[\w.:-]{1,100}/gi,
    `$1/${HIDDEN}`,
  ],
  [/\b(arn:aws[\w-]{0,20}:(?:iam|sts)):[\w:/+=,.@-]{1,300}/g, `$1:${HIDDEN}`],
  [/\b(arn:aws[\w-]{0,20}:[\w-]{1,40}:[\w-]{0,40}):\d{12}/g, `$1:${HIDDEN}`],
  [/\b[\w-]{1,64}(?=\.(?:openai|cognitiveservices|services\.ai)\.azure\.)/g, HIDDEN],
  [/\b[\w.+-]{1,64}@[\w.-]{1,100}\.gserviceaccount\.com/g, HIDDEN],
  // Ids and keys that show what they are by their start.
  [/\b(?:org|proj|wrkspc|acct)[-_](?![a-z_]{1,5}\b)[\w-]{3,200}|\b(?:sk-|gsk_|xai-|AIza)[\w*-]{8,200}/g, HIDDEN],
  // An account that is named in a sentence, in quotes or by something with a digit in it.
  [
    new RegExp(String.raw`\b(${ACCOUNT}(?:[ _]?(?:id|number|name))?(?:: ?| )(['"\x60]))[^'"\x60\n]{1,100}\2`, 'gi'),
    `$1${HIDDEN}$2`,
  ],
  [
    new RegExp(String.raw`\b(${ACCOUNT}(?:[ _]?(?:id|number))?(?:[:=] ?| \(?))(?=[\w-]{0,60}\d)[\w-]{6,100}`, 'gi'),
    `$1${HIDDEN}`,
  ],
];
const ACCOUNT_FIELD = new RegExp(`^(?:${ACCOUNT}_?(?:id|uuid|name|number)?|user_?id|email)$`, 'i');

const MAY_HAVE_ERROR = /"error"\s*:\s*[{"]|"type"\s*:\s*"error"/;
const LINES_TYPE = /event-stream|ndjson/i;
const LINE_START = /^(?:data: ?)?/;
const NEWLINE = 0x0a;
/** An unfinished line that is longer than this is output, and is not held back. */
const MAX_HELD_BYTES = 256 * 1024;

export class Redactor {
  /** The targets' Google projects, which a message may name with nothing around them to show what they are. */
  readonly #projects: readonly string[];

  constructor(targets: readonly Target[]) {
    this.#projects = targets.flatMap(({ baseURL }) => /\/projects\/([^/]{6,})/.exec(baseURL)?.[1] ?? []);
  }

  /** A body that says nothing of the account keeps its bytes. */
  bodyOf({ status, headers, body }: ResponseMessage): ResponseMessage['body'] {
    if (!body) return body;
    const type = headers['content-type'] ?? '';
    if (isArriving(body)) return LINES_TYPE.test(type) ? this.#stream(body) : body;
    if (status < 400 && !mayHaveError(body)) return body;
    const text = body.toString();
    const shown = this.#document(text, status >= 400) ?? (status >= 400 ? this.#text(text) : this.#lines(text));
    return shown === text ? body : Buffer.from(shown);
  }

  #text(text: string): string {
    const withoutProjects = this.#projects.reduce((rest, project) => rest.replaceAll(project, HIDDEN), text);
    return REDACTIONS.reduce((rest, [pattern, shown]) => rest.replace(pattern, shown), withoutProjects);
  }

  /** Gives nothing for text that is not JSON. In a reply that is not wholly an error, the model's output is left alone. */
  #document(json: string, isError: boolean): string | undefined {
    const document = parseJson(json);
    if (document === undefined) return undefined;
    const { type, response, error = fields(response).error } = fields(document);
    const part = isError || type === 'error' ? document : error;
    if (!part) return json;
    const redacted = JSON.stringify(part, (name, value) => {
      if (ACCOUNT_FIELD.test(name)) return undefined;
      return typeof value === 'string' ? this.#text(value) : value;
    });
    if (redacted === JSON.stringify(part)) return json;
    if (part === document) return redacted;
    const changed = { error: JSON.parse(redacted) };
    return JSON.stringify({
      ...fields(document),
      ...(isObject(response) ? { response: { ...response, ...changed } } : changed),
    });
  }

  #lines(text: string): string {
    return text.replace(/[^\r\n]+/g, (line) => {
      if (!MAY_HAVE_ERROR.test(line)) return line;
      const [start] = LINE_START.exec(line)!;
      const json = line.slice(start.length);
      return start + (this.#document(json, false) ?? json);
    });
  }

  /** A provider may fail after its stream has begun. Only an unfinished line is held back. */
  #stream(source: BodySource): BodySource {
    let held: Buffer | undefined;
    return mapBody(source, (chunk) => {
      const bytes = held && chunk ? Buffer.concat([held, chunk]) : (chunk ?? held);
      if (!bytes) return undefined;
      const linesEnd = bytes.lastIndexOf(NEWLINE) + 1;
      const end = chunk && bytes.length - linesEnd <= MAX_HELD_BYTES ? linesEnd : bytes.length;
      held = end < bytes.length ? bytes.subarray(end) : undefined;
      if (end === 0) return undefined;
      const lines = held ? bytes.subarray(0, end) : bytes;
      return mayHaveError(lines) && isUtf8(lines) ? Buffer.from(this.#lines(lines.toString())) : lines;
    });
  }
}

function mayHaveError(bytes: Buffer): boolean {
  return bytes.includes('"error"') && MAY_HAVE_ERROR.test(bytes.toString('latin1'));
}
