import { loadImageSize } from '@tokenweir/lazy';
import type { ImageRule } from '../models.js';

export interface Dimensions {
  readonly width: number;
  readonly height: number;
}

/** Stands in for an image that is behind a URL, or cannot be read. */
const UNSEEN: Dimensions = { width: 1024, height: 1024 };

/** No image costs more than one of this size, under any rule. */
export const DEAREST: Dimensions = { width: 16_384, height: 6144 };

/** Hops from segment to segment. `image-size` would crawl through a damaged JPEG byte by byte, for tens of milliseconds. */
function jpegDimensions(bytes: Buffer): Dimensions | undefined {
  for (let at = 2; at + 9 <= bytes.length && bytes[at] === 0xff; at += 2 + bytes.readUInt16BE(at + 2)) {
    const isFrameHeader = bytes[at + 1]! >= 0xc0 && bytes[at + 1]! <= 0xc2;
    if (isFrameHeader) return { height: bytes.readUInt16BE(at + 5), width: bytes.readUInt16BE(at + 7) };
  }
  return undefined;
}

export function dimensionsOf(bytes: Buffer): Dimensions | undefined {
  if (bytes[0] === 0xff) return jpegDimensions(bytes);
  const { imageSize } = loadImageSize();
  try {
    const { width, height } = imageSize(bytes);
    return width > 0 && height > 0 ? { width, height } : undefined;
  } catch {
    return undefined;
  }
}

export function imageTokens(rule: ImageRule, { width, height }: Dimensions = UNSEEN, isLowDetail = false): number {
  if (rule.kind === 'flat') return rule.tokens;
  if (rule.kind === 'patches') {
    return Math.min(Math.ceil(width / rule.side) * Math.ceil(height / rule.side), rule.most) * rule.perPatch;
  }
  if (isLowDetail) return rule.base;
  // Shrunk to fit 2,048 pixels square and 768 on the short side, then cut into tiles of 512.
  const scale = Math.min(1, 2048 / Math.max(width, height), 768 / Math.min(width, height));
  const tilesAlong = (pixels: number): number => Math.ceil(Math.max(Math.round(pixels * scale), 1) / 512);
  return rule.base + rule.perTile * tilesAlong(width) * tilesAlong(height);
}
