import type { Command } from 'commander';
import type { IssuedKey, Key } from '../admin/schemas.js';
import { type AdminOptions, adminCommand, CommandError, callAdmin } from './admin-client.js';
import { type Column, formatTime, printJson, printTable, remark } from './output.js';
import { type ChangeOptions, describeTerms, KEY_TERMS, patchOf, withChanges, withTerms } from './terms.js';

const COLUMNS: Column<Key>[] = [
  { title: 'id', cell: (key) => key.id },
  { title: 'team', cell: (key) => key.team },
  { title: 'name', cell: (key) => key.name },
  { title: 'state', cell: (key) => key.state },
  { title: 'expires', cell: (key) => key.expiresAt && formatTime(key.expiresAt) },
  { title: 'terms', cell: describeTerms },
];

const pathOf = (id: string): string => `/keys/${encodeURIComponent(id)}`;

async function create({ url, json, ...fields }: AdminOptions): Promise<void> {
  const { answer } = await callAdmin<IssuedKey>(url, 'POST', '/keys', fields);
  const { id, key, team, expiresAt } = answer;
  if (answer.isTeamNew) remark(`Made the team "${team}".`);
  remark(`Issued the key ${id} to the team "${team}". Its own terms: ${describeTerms(answer)}.`);
  if (expiresAt) remark(`It expires at ${formatTime(expiresAt)}.`);
  if (!answer.hasBudget)
    remark(`Neither it nor its team has a budget. To set one: tokenweir-gateway keys set ${id} --usd 50`);
  remark('Keep its secret, which is not shown again.');
  if (json) printJson({ id, key });
  else console.log(key);
}

async function list({ url, json, ...query }: AdminOptions): Promise<void> {
  const { answer } = await callAdmin<{ keys: Key[] }>(url, 'GET', '/keys', query);
  if (json) printJson(answer.keys);
  else printTable(answer.keys, COLUMNS);
}

async function set(id: string, { url, json, ...changes }: AdminOptions & ChangeOptions): Promise<void> {
  if (Object.keys(changes).length === 0) throw new CommandError('Give a term to change, such as --usd 50.');
  const { answer } = await callAdmin<Key>(url, 'PATCH', pathOf(id), patchOf(changes, KEY_TERMS));
  if (json) printJson(answer);
  else printTable([answer], COLUMNS);
}

async function revoke(id: string, { url, json }: AdminOptions): Promise<void> {
  const { answer } = await callAdmin<Key>(url, 'DELETE', pathOf(id));
  if (json) printJson(answer);
  else printTable([answer], COLUMNS);
}

export function addKeyCommands(program: Command): void {
  const keys = program.command('keys').description("issue, list, change and revoke clients' keys");
  const creating = adminCommand(keys, 'create', 'issue a key, and print its secret');
  creating.requiredOption('--team <name>', 'its team, which is made if it is missing');
  withTerms(creating, KEY_TERMS).action(create);
  adminCommand(keys, 'list', 'list the keys').option('--team <name>', 'only those of this team').action(list);
  withChanges(adminCommand(keys, 'set <id>', "change a key's terms"), KEY_TERMS).action(set);
  adminCommand(keys, 'revoke <id>', 'stop a key, for good').action(revoke);
}
