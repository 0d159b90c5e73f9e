const GOLDEN_RATIO = (Math.sqrt(5) - 1) / 2;

/**
 * `count` positions below `length`, in order, one from each of `count` equal stretches. The offset within a stretch
 * varies, so that the sample does not fall into step with text that repeats.
 */
export function spread(length: number, count: number): number[] {
  const stretch = length / count;
  return Array.from({ length: count }, (_, index) => Math.floor((index + ((index * GOLDEN_RATIO) % 1)) * stretch));
}

const WINDOWS = 500;
const WINDOW_LENGTH = 48;
/** How far an edge moves to avoid cutting a word, which would count it as two. */
const MAX_EDGE_SHIFT = 24;

function wordEdge(text: string, position: number): number {
  if (position <= 0) return 0;
  const last = Math.min(position + MAX_EDGE_SHIFT, text.length);
  for (let index = position; index < last; index++) {
    if (text.charCodeAt(index) === 0x20 && text.charCodeAt(index - 1) !== 0x20) return index;
  }
  return Math.min(position, text.length);
}

/** About 24,000 characters, in windows spread over `texts` as if they were one text of `length` characters. */
export function sampleWindows(texts: readonly string[], length: number): string[] {
  const windows: string[] = [];
  let first = 0;
  let firstOffset = 0;
  for (const start of spread(length - WINDOW_LENGTH, WINDOWS)) {
    while (firstOffset + texts[first]!.length <= start) firstOffset += texts[first++]!.length;
    const end = start + WINDOW_LENGTH;
    for (let index = first, offset = firstOffset; offset < end; offset += texts[index++]!.length) {
      const text = texts[index]!;
      windows.push(text.slice(wordEdge(text, start - offset), wordEdge(text, end - offset)));
    }
  }
  return windows;
}
