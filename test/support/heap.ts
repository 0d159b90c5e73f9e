import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';

setFlagsFromString('--expose-gc');
const collectGarbage = runInNewContext('gc');

/** The bytes of heap that are still in use after a full collection. */
export const heapUsed = () => collectGarbage() ?? process.memoryUsage().heapUsed;
