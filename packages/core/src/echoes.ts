import type { Usage } from '../../llm/dist/index.js';
import { NO_USAGE, sumOf } from './usage.js';

/** A handler may report usage that `upstream` records too. Equal figures from the two are taken for the same calls. */
export class Echoes {
  readonly #unmatched: Record<'handler' | 'upstream', Usage[]> = { handler: [], upstream: [] };

  /** Whether the other side has already reported `usage`, as one call or as the sum of its calls. */
  isEcho(usage: Usage, from: 'handler' | 'upstream'): boolean {
    const others = this.#unmatched[from === 'handler' ? 'upstream' : 'handler'];
    const isSame = (other: Usage): boolean =>
      other.inputTokens === usage.inputTokens && other.outputTokens === usage.outputTokens;
    const index = others.findIndex(isSame);
    const isSum = index === -1 && others.length > 1 && isSame(others.reduce(sumOf, NO_USAGE));
    if (isSum) others.length = 0;
    else if (index !== -1) others.splice(index, 1);
    else this.#unmatched[from].push(usage);
    return isSum || index !== -1;
  }
}
