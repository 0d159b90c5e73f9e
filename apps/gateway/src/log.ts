import { destination, type Logger, pino } from 'pino';

/** Lines are gathered up to this many bytes, and for this long, which spares each call a write. */
const GATHER_BYTES = 8192;
const GATHER_MS = 100;

/** Logs JSON to standard output. */
export function createLog(env: NodeJS.ProcessEnv): Logger {
  const output = destination({ sync: true, minLength: GATHER_BYTES, periodicFlush: GATHER_MS });
  process.once('exit', () => output.flushSync());
  const level = env.LOG_LEVEL?.trim().toLowerCase() || 'info';
  return pino({ level, formatters: { level: (label) => ({ level: label }) } }, output);
}
