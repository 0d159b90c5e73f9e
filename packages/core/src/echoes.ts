import type { Usage } from '@tokenweir/llm';
import { NO_USAGE, sumOf } from './usage.js';

interface Report {
  readonly usage: Usage;
  /** The names that it knows the model by. */
  readonly models: readonly string[];
}

function isSame(one: Report, other: Report): boolean {
  const isUnnamed = one.models.length === 0 || other.models.length === 0;
  return (
    one.usage.inputTokens === other.usage.inputTokens &&
    one.usage.outputTokens === other.usage.outputTokens &&
    (isUnnamed || one.models.some((model) => other.models.includes(model)))
  );
}

function sum(reports: readonly Report[]): Report {
  return {
    usage: reports.reduce((total, { usage }) => sumOf(total, usage), NO_USAGE),
    models: reports.flatMap(({ models }) => models),
  };
}

/** A handler may report usage that `upstream` records too. Equal figures from the two are taken for the same calls. */
export class Echoes {
  readonly #unmatched: Record<'handler' | 'upstream', Report[]> = { handler: [], upstream: [] };

  /** Whether the other side has already reported `usage`, as one call or as the sum of its calls. */
  isEcho(usage: Usage, from: 'handler' | 'upstream', requestedModel?: string): boolean {
    const report = { usage, models: [usage.model, requestedModel].filter((model) => model !== undefined) };
    const others = this.#unmatched[from === 'handler' ? 'upstream' : 'handler'];
    const index = others.findIndex((other) => isSame(report, other));
    const isSum = index === -1 && others.length > 1 && isSame(report, sum(others));
    if (isSum) others.length = 0;
    else if (index !== -1) others.splice(index, 1);
    else this.#unmatched[from].push(report);
    return isSum || index !== -1;
  }
}
