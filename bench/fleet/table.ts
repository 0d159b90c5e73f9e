import type { Fleet } from './fleet.js';

export interface Row {
  /** It is added to the scenario's name, where a scenario has several rows. */
  readonly measure?: string;
  readonly figure: string;
  readonly target: string;
  readonly isMet: boolean;
}

export interface Scenario {
  readonly name: string;
  run(fleet: Fleet): Promise<Row[]>;
}

export const HEADER = '| Measure | Figure | Target | Result |\n|---|---|---|---|';

export function lineOf(name: string, { measure, figure, target, isMet }: Row): string {
  return `| ${measure ? `${name}: ${measure}` : name} | ${figure} | ${target} | ${isMet ? 'met' : 'missed'} |`;
}

export function percent(share: number): string {
  return `${(100 * share).toFixed(1)}%`;
}

export function milliseconds(ms: number): string {
  return ms === Infinity ? 'not reached' : `${Math.round(ms).toLocaleString('en-US')} ms`;
}

export function timeRow(ms: number, targetMs: number, note: string): Row {
  return { figure: `${milliseconds(ms)} (${note})`, target: `under ${milliseconds(targetMs)}`, isMet: ms < targetMs };
}
