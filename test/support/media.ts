import { PDFDocument } from 'pdf-lib';

/** Files with real headers, padded out to a size. */

export function png(width, height, bytes = 100) {
  const file = Buffer.alloc(bytes, 0x81);
  file.write('\x89PNG\r\n\x1a\n\0\0\0\rIHDR', 'latin1');
  file.writeUInt32BE(width, 16);
  file.writeUInt32BE(height, 20);
  return file;
}

/** With 60 KB of metadata ahead of its dimensions, as a camera writes. */
export function jpeg(width, height) {
  const frame = Buffer.of(0xff, 0xc0, 0, 17, 8, height >> 8, height & 255, width >> 8, width & 255, 3);
  return Buffer.concat([Buffer.of(0xff, 0xd8, 0xff, 0xe1, 0xea, 0x60), Buffer.alloc(59_998), frame, Buffer.alloc(500)]);
}

function file(bytes, opening, fields) {
  const buffer = Buffer.alloc(bytes);
  buffer.write(opening, 'latin1');
  for (const [offset, method, value] of fields) buffer[method](value, offset);
  return buffer;
}

export const recordings = {
  wav: (seconds) => file(seconds * 32_000, 'RIFF\0\0\0\0WAVEfmt ', [[28, 'writeUInt32LE', 32_000]]),
  mp3: (seconds) => file(seconds * 16_000, '\xff\xfb\x90\0', []),
  flac: (seconds) =>
    file(50_000, 'fLaC', [
      [18, 'writeUInt32BE', 16_000 * 4096],
      [22, 'writeUInt32BE', seconds * 16_000],
    ]),
  ogg: (seconds) =>
    file(50_000, 'OggS', [
      [40_000, 'write', 'OggS'],
      [40_006, 'writeUInt32LE', seconds * 48_000],
    ]),
  mp4: (seconds) =>
    file(50_000, '\0\0\0\x18ftypM4A ', [
      [100, 'write', 'mvhd'],
      [116, 'writeUInt32BE', 600],
      [120, 'writeUInt32BE', seconds * 600],
    ]),
};

export async function pdf(pages, text, useObjectStreams = true) {
  const document = await PDFDocument.create();
  for (let page = 0; page < pages; page++) document.addPage().drawText(text, { size: 2, maxWidth: 500 });
  return Buffer.from(await document.save({ useObjectStreams }));
}

export const dataUrl = (type, bytes) => `data:${type};base64,${bytes.toString('base64')}`;
