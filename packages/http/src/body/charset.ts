/** Body parsers take these spellings, and find the byte order themselves if the name leaves it open. */
const WIDE = /^(?:utf(16|32)|ucs([24]))(le|be)?$/;

/** `TextDecoder` lacks UTF-32, which Express's parser reads. */
function fromUtf32(bytes: Buffer, isBigEndian: boolean): string {
  const units = Buffer.allocUnsafe(bytes.length);
  let length = 0;
  for (let at = 0; at + 4 <= bytes.length; at += 4) {
    const code = isBigEndian ? bytes.readUInt32BE(at) : bytes.readUInt32LE(at);
    if (code <= 0xffff) length = units.writeUInt16LE(code, length);
    else length += units.write(code <= 0x10ffff ? String.fromCodePoint(code) : '\ufffd', length, 'utf16le');
  }
  return new TextDecoder('utf-16le').decode(units.subarray(0, length));
}

/** The text without its byte order mark, or `undefined` if the charset is not known. */
export function decodeAs(charset: string, bytes: Buffer): string | undefined {
  const [isWide, bits, width, order] = WIDE.exec(charset.toLowerCase().replace(/[-_]/g, '')) ?? [];
  // JSON begins with a byte order mark or with a character of ASCII.
  const isBigEndian = order ? order === 'be' : bytes[0] === 0 || bytes[0] === 0xfe;
  if (bits === '32' || width === '4') return fromUtf32(bytes, isBigEndian);
  try {
    return new TextDecoder(isWide ? `utf-16${isBigEndian ? 'be' : 'le'}` : charset).decode(bytes);
  } catch {
    return undefined;
  }
}
