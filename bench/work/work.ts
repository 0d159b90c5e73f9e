/** The files of this folder describe work, which both `quick` and the longer benchmarks measure. */

/** Does `count` operations. */
export type Work = (count: number) => Promise<void>;

export const tenants = (count: number): string[] => Array.from({ length: count }, (_, index) => `tenant-${index}`);

/** Shares the operations between `callers`, each of which starts its next when its last has ended. */
export function inParallel(callers: number, operation: (index: number) => Promise<unknown>): Work {
  let next = 0;
  return async (count) => {
    const end = next + count;
    async function caller(): Promise<void> {
      while (next < end) await operation(next++);
    }
    await Promise.all(Array.from({ length: callers }, caller));
  };
}
