import { defineConfig } from 'vitest/config';

export default defineConfig({
  test: {
    include: ['test/agents/*.test.ts'],
    server: { deps: { external: [/\/dist\//] } },
    reporters: ['verbose'],
    fileParallelism: false,
    testTimeout: 120_000,
  },
});
