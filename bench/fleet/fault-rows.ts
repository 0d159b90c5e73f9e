/** The settings and targets of the fault scenarios. */

import { FAULTS, type FaultName } from './faults.js';
import { type LongLeases, type Recovery, recovery } from './recovery.js';
import type { Spend } from './spend.js';
import { milliseconds, type Row, type Scenario, timeRow } from './table.js';

function leaseRow(measure: string, { open, counted }: LongLeases): Row {
  return { measure, figure: `${counted} of ${open}`, target: 'all', isMet: counted === open };
}

function spendRow({ used, settled, missing, excess }: Spend): Row {
  const usd = (microdollars: number): string => `$${microdollars / 1e6}`;
  return {
    measure: 'spend',
    figure: `${usd(used)} used, ${usd(settled)} settled; ${usd(missing)} missing, ${usd(excess)} in excess`,
    target: 'none missing or in excess',
    isMet: missing === 0 && excess === 0,
  };
}

function rowsOf(fault: FaultName, figures: Recovery): Row[] {
  const { faultMs, recoveryMs, refusalMs, strandedSlots, longLeases, lostLeases, spend } = figures;
  const note = `the fault took ${milliseconds(faultMs)}`;
  return [
    { measure: 'stranded slots', figure: `${strandedSlots}`, target: '0', isMet: strandedSlots === 0 },
    leaseRow('long leases counted', longLeases),
    ...(lostLeases.open > 0 ? [leaseRow('long leases counted, of those that Redis lost', lostLeases)] : []),
    { measure: 'time until full rate', ...timeRow(recoveryMs, fault === 'Redis pause' ? 1000 : 2000, note) },
    ...(fault === 'slot migration' ? [{ measure: 'time of refusals', ...timeRow(refusalMs, 1000, note) }] : []),
    spendRow(spend),
  ];
}

export const FAULT_SCENARIOS: Scenario[] = (Object.keys(FAULTS) as FaultName[]).map((fault) => ({
  name: `Fault, ${fault}`,
  run: async (fleet) => rowsOf(fault, await recovery(fleet, { fault, durationMs: 6000, leasePeriodMs: 2000 })),
}));
