import { type Command, Option } from 'commander';
import type { ServeOptions } from '../serve.js';
import { parsePort, parseText } from './values.js';

const SIGNALS = ['SIGTERM', 'SIGINT'] as const;

/** Under npm, one Ctrl+C arrives twice: from the terminal, and from npm. */
const ECHO_MS = 1000;

/** Resolves at the first signal. A later one ends the process at once, as it does by default. */
function askedToStop(): Promise<void> {
  return new Promise((resolve) => {
    const onSignal = (): void => {
      setTimeout(() => {
        for (const signal of SIGNALS) process.off(signal, onSignal);
      }, ECHO_MS);
      resolve();
    };
    for (const signal of SIGNALS) process.on(signal, onSignal);
  });
}

async function serveUntilStopped(options: ServeOptions): Promise<void> {
  const signalled = askedToStop();
  // The server is loaded only here, so that the other commands start quickly.
  const { serve } = await import('../serve.js');
  const stop = await serve(options, process.env);
  await signalled;
  await stop();
  process.exit(0);
}

export function addServeCommand(program: Command): void {
  program
    .command('serve')
    .description('run the gateway')
    .addOption(new Option('--config <file>', 'a YAML file of settings').env('TOKENWEIR_CONFIG').argParser(parseText))
    .addOption(new Option('--port <port>', 'the port to listen on').env('PORT').argParser(parsePort).default(8080))
    .addOption(
      new Option('--host <host>', 'the address to listen on')
        .env('TOKENWEIR_HOST')
        .argParser(parseText)
        .default('127.0.0.1'),
    )
    .addOption(
      new Option('--data <folder>', 'where to keep its data')
        .env('TOKENWEIR_DATA')
        .argParser(parseText)
        .default('./tokenweir-data'),
    )
    .addHelpText('after', "\nIt needs TOKENWEIR_ADMIN_KEY, and a provider's key such as OPENAI_API_KEY.")
    .action(serveUntilStopped);
}
