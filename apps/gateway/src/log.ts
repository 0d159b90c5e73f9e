import { destination, type Logger, levels, pino } from 'pino';
import { StartError } from './errors.js';

const LEVELS = [...Object.keys(levels.values), 'silent'];

/** Lines are gathered up to this many bytes, and for this long, which spares each call a write. */
const GATHER_BYTES = 8192;
const GATHER_MS = 100;

/** Logs JSON to standard output. */
export function createLog(env: NodeJS.ProcessEnv): Logger {
  const level = env.LOG_LEVEL?.trim().toLowerCase() || 'info';
  if (!LEVELS.includes(level))
    throw new StartError(`LOG_LEVEL must be one of ${LEVELS.join(', ')}, but is "${level}".`);
  const output = destination({ sync: true, minLength: GATHER_BYTES, periodicFlush: GATHER_MS });
  process.once('exit', () => output.flushSync());
  return pino({ level, formatters: { level: (label) => ({ level: label }) } }, output);
}
