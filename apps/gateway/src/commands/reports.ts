import type { Command } from 'commander';
import type { Change, SPEND_GROUPS, Spend } from '../admin/schemas.js';
import { type AdminOptions, adminCommand, callAdmin } from './admin-client.js';
import { type Column, formatCount, formatTime, formatUsd, printJson, printTable, remark } from './output.js';
import { parseCount, parseList } from './values.js';

type SpendRow = Spend['rows'][number];
type Group = (typeof SPEND_GROUPS)[number];

const TOTALS: Column<SpendRow>[] = [
  { title: 'calls', cell: (row) => formatCount(row.calls), align: 'right' },
  { title: 'input tokens', cell: (row) => formatCount(row.inputTokens), align: 'right' },
  { title: 'output tokens', cell: (row) => formatCount(row.outputTokens), align: 'right' },
  { title: 'cost', cell: (row) => formatUsd(row.usd), align: 'right' },
];

const CHANGE_COLUMNS: Column<Change>[] = [
  { title: 'id', cell: (change) => String(change.id), align: 'right' },
  { title: 'time', cell: (change) => formatTime(change.at) },
  { title: 'action', cell: (change) => change.action },
  { title: 'subject', cell: (change) => change.subject },
  { title: 'from', cell: (change) => change.address },
  { title: 'details', cell: (change) => JSON.stringify(change.details) },
];

async function spend({ url, json, by = ['team'], ...query }: AdminOptions & { by?: string[] }): Promise<void> {
  const { answer } = await callAdmin<Spend>(url, 'GET', '/spend', { ...query, by: by.join() });
  if (json) return printJson(answer);
  // The API has accepted these names.
  const groups = by.map((group) => group.toLowerCase() as Group);
  const columns = groups.map((group): Column<SpendRow> => ({ title: group, cell: (row) => row[group] }));
  printTable(answer.rows, [...columns, ...TOTALS]);
  remark(`Total for ${answer.month}: ${formatUsd(answer.rows.reduce((sum, { usd }) => sum + usd, 0))}`);
}

async function changes({ url, json, ...query }: AdminOptions): Promise<void> {
  const { answer } = await callAdmin<{ changes: Change[] }>(url, 'GET', '/changes', query);
  if (json) printJson(answer.changes);
  else printTable(answer.changes, CHANGE_COLUMNS);
}

export function addReportCommands(program: Command): void {
  adminCommand(program, 'spend', "sum a month's calls")
    .option('--month <month>', 'a month in UTC, such as 2027-01 (this one unless given)')
    .option('--by <groups...>', 'what to give a row for: team, key, model, target, day (team unless given)', parseList)
    .option('--team <name>', 'only the calls of this team')
    .action(spend);
  adminCommand(program, 'changes', 'list the changes to keys and teams, the latest first')
    .option('--top <count>', 'how many to list (100 unless given)', parseCount)
    .option('--before <id>', 'only those before the change with this id', parseCount)
    .action(changes);
}
