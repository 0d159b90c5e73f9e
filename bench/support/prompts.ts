import { corpora } from './corpus.js';
import { seeded } from './random.js';

const text = corpora.English() + corpora.Markdown();
const random = seeded(1);

/** A new text each time, so that no count of a whole text can be reused. Its words have been seen, by both sides. */
export function excerpt(length: number): string {
  const start = Math.floor(random() * (text.length - length));
  return `${random()} ${text.slice(start, start + length)}`;
}

export function chatBody(contents: string[], fields: object = {}): string {
  const messages = contents.map((content) => ({ role: 'user', content }));
  return JSON.stringify({ model: 'gpt-4.1', max_tokens: 500, messages, ...fields });
}

export function times<Item>(length: number, make: (index: number) => Item): Item[] {
  return Array.from({ length }, (_, index) => make(index));
}
