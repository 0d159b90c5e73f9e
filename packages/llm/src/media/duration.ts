/** Playing times from container headers. Estimates are synchronous, and the libraries for this are not. */

/** In kbit/s, by the index in an MP3 frame's header. */
const MPEG_1_BITRATES = [0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320];
const MPEG_2_BITRATES = [0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160];

function wav(bytes: Buffer): number {
  return bytes.length / bytes.readUInt32LE(bytes.indexOf('fmt ') + 16);
}

function mp3(bytes: Buffer): number {
  // An ID3 tag gives its length in four bytes of seven bits.
  const hasTag = bytes.toString('latin1', 0, 3) === 'ID3';
  const start = hasTag ? 10 + bytes.subarray(6, 10).reduce((length, byte) => length * 128 + byte, 0) : 0;
  const header = bytes.readUInt32BE(start);
  if (header >>> 21 !== 0x7ff || ((header >>> 17) & 3) !== 1) return Number.NaN;
  const version = (header >>> 19) & 3;
  // At a variable bitrate, the first frame says how many frames there are.
  const xing = bytes.subarray(start, start + 48).indexOf('Xing');
  if (xing === -1) {
    const kilobits = (version === 3 ? MPEG_1_BITRATES : MPEG_2_BITRATES)[(header >>> 12) & 15]!;
    return ((bytes.length - start) * 8) / (kilobits * 1000);
  }
  const framesPerSecond = [44_100, 48_000, 32_000][(header >>> 10) & 3]! / (version === 0 ? 2304 : 1152);
  return bytes.readUInt32BE(start + xing + 8) / framesPerSecond;
}

function flac(bytes: Buffer): number {
  return bytes.readUInt32BE(22) / (bytes.readUInt32BE(18) >>> 12);
}

function ogg(bytes: Buffer): number {
  const vorbis = bytes.subarray(0, 64).indexOf('\x01vorbis');
  const sampleRate = vorbis === -1 ? 48_000 : bytes.readUInt32LE(vorbis + 12);
  return bytes.readUIntLE(bytes.lastIndexOf('OggS') + 6, 6) / sampleRate;
}

function mp4(bytes: Buffer): number {
  const header = bytes.indexOf('mvhd');
  if (header === -1) return Number.NaN;
  return bytes[header + 4] === 1
    ? bytes.readUIntBE(header + 30, 6) / bytes.readUInt32BE(header + 24)
    : bytes.readUInt32BE(header + 20) / bytes.readUInt32BE(header + 16);
}

/** By how a file begins, read as Latin-1. */
const CONTAINERS: readonly (readonly [RegExp, (bytes: Buffer) => number])[] = [
  [/^RIFF.{4}WAVE/s, wav],
  [/^(ID3|\xff[\xe0-\xfd])/, mp3],
  [/^fLaC/, flac],
  [/^OggS/, ogg],
  [/^.{4}ftyp/s, mp4],
];

/** `undefined` for another container, or a header that makes no sense. */
export function secondsOf(bytes: Buffer): number | undefined {
  const opening = bytes.toString('latin1', 0, 12);
  try {
    const seconds = CONTAINERS.find(([pattern]) => pattern.test(opening))?.[1](bytes);
    // No recording plays for longer than a second per 100 bytes.
    return seconds !== undefined && seconds > 0 && seconds <= bytes.length / 100 ? seconds : undefined;
  } catch {
    return undefined;
  }
}
