import { defineConfig } from 'vitest/config';
import { scaled } from './test/support/soak.js';

export default defineConfig({
  test: {
    include: ['test/**/*.test.ts'],
    // They are slow, and have commands of their own.
    exclude: ['test/platforms/**', 'test/agents/**'],
    // Tests import the built package by its public names, and Node loads it as it would for a user.
    server: { deps: { external: [/\/dist\//] } },
    globalSetup: './test/support/global-setup.ts',
    reporters: ['default', './test/support/totals-reporter.ts'],
    testTimeout: scaled(60_000, 600_000),
    hookTimeout: 60_000,
    // Loading the tokenizer once per worker, not per file.
    isolate: false,
    maxWorkers: 2,
  },
});
