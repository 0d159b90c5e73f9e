import { hash } from 'node:crypto';
import { existsSync, readFileSync } from 'node:fs';

export interface Exchange {
  readonly id: string;
  readonly file: string;
  readonly provider: string;
  readonly api: string;
  readonly path: string;
  readonly model: string;
  readonly request: Record<string, unknown>;
  readonly responseBody: string;
  readonly usage: { input: number; output: number; cacheRead: number; cacheWrite: number } | null;
  readonly tags: readonly string[];
  readonly requestRedacted: boolean;
  readonly note: string | null;
}

/** The exchanges in the file named on the command line or in the environment, one JSON object a line. */
export function readRecordings(): Exchange[] {
  const path = process.argv[2] ?? process.env.TOKENWEIR_TRAFFIC ?? '../shared/traffic/exchanges.jsonl';
  if (!existsSync(path)) {
    console.error(`There are no recordings at ${path}. Name a file of them after --, or in TOKENWEIR_TRAFFIC.`);
    process.exit(1);
  }
  const lines = readFileSync(path, 'utf8').split('\n');
  return lines.filter((line) => line.trim() !== '').map((line) => JSON.parse(line.trim()));
}

/** Whether its body shows all of its input, and its usage can be trusted. */
export function isSound({ usage, note, requestRedacted, tags }: Exchange): boolean {
  return (usage?.input ?? 0) > 0 && !note && !requestRedacted && !tags.includes('hidden-input');
}

export function isScorable(exchange: Exchange): boolean {
  return isSound(exchange) && ['openai', 'azure', 'anthropic', 'google'].includes(exchange.provider);
}

export function isMedia({ tags }: Exchange): boolean {
  return tags.some((tag) => ['image', 'pdf', 'audio', 'video'].includes(tag));
}

/** Half of the cassette files are for fitting, and the other half are held out. */
export function isForFitting({ file }: Exchange): boolean {
  return hash('sha256', file, 'buffer')[0]! % 2 === 0;
}

export function isClose(estimate: number, real: number): boolean {
  return Math.abs(estimate - real) <= Math.max(0.15 * real, 20);
}
