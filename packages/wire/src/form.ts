import { setImmediate as nextTurn } from 'node:timers/promises';
import { loadBusboy } from '@tokenweir/lazy';
import { BodyLimitError } from '@tokenweir/llm';

const MAX_PARTS = 1000;
/** Parsed before other work gets a turn. */
const SLICE_BYTES = 256 * 1024;

export interface Form {
  /** Its fields, in order. Several may have one name. */
  readonly fields: readonly (readonly [name: string, value: string])[];
  readonly files: readonly Buffer[];
  /** Whether it is well formed to its end. */
  readonly isWhole: boolean;
}

/** Busboy throws on a type whose boundary it cannot find or use. */
function parserFor(contentType: string): InstanceType<ReturnType<typeof loadBusboy>['Busboy']> | undefined {
  const { Busboy } = loadBusboy();
  try {
    return new Busboy({
      headers: { 'content-type': contentType },
      limits: { parts: MAX_PARTS, fieldSize: Infinity },
      isPartAFile: (_name, _type, fileName) => fileName !== undefined,
    });
  } catch {
    return undefined;
  }
}

/** Reads as much of a multipart form as is there and well formed. */
export async function readForm(bytes: Buffer, contentType: string): Promise<Form> {
  const fields: [string, string][] = [];
  const files: Buffer[][] = [];
  let hasTooMany = false;
  let isBroken = false;
  const onError = (): void => {
    isBroken = true;
  };
  const parser = parserFor(contentType)
    ?.on('field', (name, value) => (name === undefined ? onError() : fields.push([name, value])))
    .on('file', (_name, file) => {
      const chunks: Buffer[] = [];
      files.push(chunks);
      file.on('data', (chunk) => chunks.push(chunk)).on('error', onError);
    })
    .on('partsLimit', () => {
      hasTooMany = true;
    })
    .on('error', onError);

  for (let start = 0; parser && start < bytes.length; start += SLICE_BYTES) {
    parser.write(bytes.subarray(start, start + SLICE_BYTES));
    if (start + SLICE_BYTES >= bytes.length) parser.end();
    await nextTurn();
    if (hasTooMany) throw new BodyLimitError(`The form has more than ${MAX_PARTS} parts.`);
  }
  return { fields, files: files.map((chunks) => Buffer.concat(chunks)), isWhole: parser !== undefined && !isBroken };
}
