import type { Command } from 'commander';
import type { Team } from '../admin/schemas.js';
import { type AdminOptions, adminCommand, callAdmin } from './admin-client.js';
import { type Column, printJson, printTable, remark } from './output.js';
import { type ChangeOptions, describeTerms, patchOf, TEAM_TERMS, withChanges } from './terms.js';

const COLUMNS: Column<Team>[] = [
  { title: 'team', cell: (team) => team.name },
  { title: 'terms', cell: describeTerms },
];

async function set(name: string, { url, json, ...changes }: AdminOptions & ChangeOptions): Promise<void> {
  const path = `/teams/${encodeURIComponent(name)}`;
  const { status, answer } = await callAdmin<Team>(url, 'PATCH', path, patchOf(changes, TEAM_TERMS));
  if (status === 201) remark(`Made the team "${answer.name}".`);
  if (json) printJson(answer);
  else printTable([answer], COLUMNS);
}

async function list({ url, json }: AdminOptions): Promise<void> {
  const { answer } = await callAdmin<{ teams: Team[] }>(url, 'GET', '/teams');
  if (json) printJson(answer.teams);
  else printTable(answer.teams, COLUMNS);
}

export function addTeamCommands(program: Command): void {
  const teams = program.command('teams').description('make, change and list teams');
  withChanges(adminCommand(teams, 'set <name>', 'make a team, or change its terms'), TEAM_TERMS).action(set);
  adminCommand(teams, 'list', 'list the teams').action(list);
}
