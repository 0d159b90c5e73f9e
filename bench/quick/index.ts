/** Prints one row for each interface, beside its peer and the released commit. */

import { addedTo, type Measured, measured, runInTurn, show, showRatio } from '../support/compare.js';
import { type Build, currentBuild, RELEASED, releasedBuild } from './builds.js';
import { type Contender, type Row, rows } from './rows.js';

const printRow = (cells: string[]): void => console.log(`| ${cells.join(' | ')} |`);

async function measure(row: Row, current: Build, released: Build | undefined): Promise<Record<string, Measured>> {
  const starting: Record<string, Promise<Contender>> = {
    tokenweir: row.start('tokenweir', current),
    ...(row.isAdded && { bare: row.start('bare', current) }),
    peer: row.start('peer', current),
    ...(released && !row.isUnreleased && { released: row.start('tokenweir', released) }),
  };
  // Nothing is timed yet, so the contenders start and warm up together.
  const contenders = await Promise.all(
    Object.entries(starting).map(async ([name, started]) => {
      const contender = await started;
      await runInTurn({ only: contender.round }, row.warmUpRounds);
      return { name, ...contender };
    }),
  );
  const rounds = Object.fromEntries(contenders.map(({ name, round }) => [name, round]));
  const { bare, ...others } = await runInTurn(rounds, row.rounds);
  for (const { stop } of contenders) await stop();
  return Object.fromEntries(
    Object.entries(others).map(([name, figures]) => [name, bare ? addedTo(bare, figures) : measured(figures)]),
  );
}

/** Runs the rows whose titles have all of `words`, in any letter case, and then ends the process. */
export async function runQuick(words: readonly string[]): Promise<never> {
  const chosen = rows.filter(({ title }) => words.every((word) => title.toLowerCase().includes(word.toLowerCase())));
  if (chosen.length === 0) {
    console.error(`No row has "${words.join(' ')}". The rows are:\n${rows.map(({ title }) => title).join('\n')}`);
    process.exit(1);
  }
  const [current, released] = [await currentBuild(), await releasedBuild()];
  if (!released) console.log(`The released commit ${RELEASED} is not in this clone, so it is left out.\n`);

  console.log("Figures are CPU time. A ratio above 1 is in this build's favour.\n");
  const columns = ['Work', 'tokenweir', ...(released ? [RELEASED, 'Ratio'] : []), 'Peer', 'Its figure', 'Ratio'];
  printRow(columns);
  printRow(columns.map(() => '---'));
  for (const row of chosen) {
    const { unit = 'µs' } = row;
    const figures = await measure(row, current, released);
    const ours = figures.tokenweir!;
    const beside = (other: Measured | undefined): string[] =>
      other ? [show(other, unit), showRatio(ours, other)] : ['', ''];
    const besideReleased = released ? beside(figures.released) : [];
    printRow([row.title, show(ours, unit), ...besideReleased, row.peer, ...beside(figures.peer)]);
  }
  process.exit();
}
