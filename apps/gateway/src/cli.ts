#!/usr/bin/env node
import { Command } from 'commander';
import manifest from '../package.json' with { type: 'json' };
import { CommandError } from './commands/admin-client.js';
import { addKeyCommands } from './commands/keys.js';
import { addReportCommands } from './commands/reports.js';
import { addServeCommand } from './commands/serve.js';
import { addTeamCommands } from './commands/teams.js';
import { StartError } from './errors.js';

const program = new Command(manifest.name).description(`${manifest.description}.`).version(manifest.version);
for (const addTo of [addServeCommand, addKeyCommands, addTeamCommands, addReportCommands]) addTo(program);

try {
  await program.parseAsync();
} catch (error) {
  if (!(error instanceof StartError || error instanceof CommandError)) throw error;
  program.error(error.message);
}
