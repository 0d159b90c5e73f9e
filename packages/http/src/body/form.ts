import { setImmediate as nextTurn } from 'node:timers/promises';
import { loadBusboy } from '@tokenweir/lazy';
import { BodyLimitError } from '@tokenweir/llm';

const MAX_PARTS = 1000;
const MAX_SETTING_LENGTH = 64;
/** Parsed before other work gets a turn. */
const SLICE_BYTES = 256 * 1024;

export interface Form {
  /** The last field of that name. */
  readonly model: string | undefined;
  /** The beginning of each of its fields, which may be settings such as `n`. */
  readonly fields: Readonly<Record<string, string>>;
  /** The contents of its other fields, and of its files. */
  readonly parts: readonly Buffer[];
  /** The place of its first file among the parts. */
  readonly fileIndex: number | undefined;
}

/** Busboy throws on a type whose boundary it cannot find or use. */
function parserFor(contentType: string): InstanceType<ReturnType<typeof loadBusboy>['Busboy']> | undefined {
  const { Busboy } = loadBusboy();
  try {
    return new Busboy({ headers: { 'content-type': contentType }, limits: { parts: MAX_PARTS, fieldSize: Infinity } });
  } catch {
    return undefined;
  }
}

/** Reads as much of a multipart form as is there and well formed. */
export async function readForm(bytes: Buffer, contentType: string): Promise<Form> {
  const parts: Buffer[][] = [];
  const fields: Record<string, string> = Object.create(null);
  let model: string | undefined;
  let fileIndex: number | undefined;
  let hasTooMany = false;
  const parser = parserFor(contentType)
    ?.on('field', (name, value) => {
      fields[name] = value.slice(0, MAX_SETTING_LENGTH);
      if (name === 'model') model = value;
      else parts.push([Buffer.from(value)]);
    })
    .on('file', (_name, file) => {
      const chunks: Buffer[] = [];
      fileIndex ??= parts.length;
      parts.push(chunks);
      file.on('data', (chunk) => chunks.push(chunk)).on('error', () => {});
    })
    .on('partsLimit', () => {
      hasTooMany = true;
    })
    .on('error', () => {});

  for (let start = 0; parser && start < bytes.length; start += SLICE_BYTES) {
    parser.write(bytes.subarray(start, start + SLICE_BYTES));
    await nextTurn();
    if (hasTooMany) throw new BodyLimitError(`The form has more than ${MAX_PARTS} parts.`);
  }
  return { model, fields, fileIndex, parts: parts.map((chunks) => Buffer.concat(chunks)) };
}
