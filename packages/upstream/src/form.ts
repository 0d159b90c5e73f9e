import type { Upload } from '@tokenweir/llm';

export interface Form {
  readonly fields: Readonly<Record<string, string>>;
  /** Every field, including those that share a name. */
  readonly entries: readonly (readonly [string, string])[];
  readonly upload: Upload;
}

/** A multipart body's fields, and its first file. Gives nothing for one that is not well formed. */
export async function formOf(bytes: Buffer, type: string): Promise<Form | undefined> {
  const form = await new Response(bytes, { headers: { 'content-type': type } }).formData().catch(() => undefined);
  if (!form) return undefined;
  const entries = [...form];
  const texts = entries.filter((entry): entry is [string, string] => typeof entry[1] === 'string');
  const blob = entries.map(([, value]) => value).find((value) => typeof value !== 'string');
  return {
    fields: Object.fromEntries(texts),
    entries: texts,
    upload: { bytes: bytes.length, file: blob && Buffer.from(await blob.arrayBuffer()) },
  };
}
