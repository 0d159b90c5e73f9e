import { memoryStore } from 'tokenweir';

/** Every store, for the suites that all of them must pass. */
export const stores = [{ name: 'memory', create: () => memoryStore() }];
