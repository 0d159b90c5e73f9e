#!/usr/bin/env node
import { program } from 'commander';

program
  .command('serve')
  .option('--config <file>')
  .option('--port <port>', '', Number, 8080)
  .option('--host <host>', '', '127.0.0.1')
  .option('--data <folder>', '', './tokenweir-data')
  .action(async (options) => {
    const { serve } = await import('./serve.js');
    const stop = await serve(options, process.env);
    process.once('SIGTERM', stop);
  });

await program.parseAsync();
