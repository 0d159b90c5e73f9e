import type { Outcome } from './simulate.js';

const COLOURS = ['#9aa0a6', '#e8a33d', '#d9594c', '#8a6bbe', '#1b7f79'];
const WIDTH = 880;
const BAR = 11;
const TOP = 112;
const PANELS = [
  { title: 'Quota used', left: 190, of: ({ used }: Outcome): number => used },
  { title: 'Calls that the provider refused', left: 550, of: ({ refused }: Outcome): number => refused },
];
const PANEL_WIDTH = 280;

/** An SVG of two bar charts. `results` is by workload, then by strategy. */
export function chart(results: Record<string, Record<string, Outcome>>): string {
  const text = (x: number, y: number, content: string, attributes = ''): string =>
    `<text x="${x}" y="${y}" ${attributes}>${content}</text>`;
  const strategies = Object.keys(Object.values(results)[0]!);
  const rowHeight = strategies.length * (BAR + 2) + 14;
  const shapes = [
    text(16, 28, 'A simulation: twice the quota is offered for an hour', 'font-size="16" font-weight="600"'),
    ...PANELS.map(({ left, title }) => text(left, TOP - 14, title, 'font-weight="600"')),
  ];

  let x = 16;
  for (const [index, name] of strategies.entries()) {
    shapes.push(`<rect x="${x}" y="48" width="12" height="12" fill="${COLOURS[index]}"/>`, text(x + 17, 59, name));
    x += 44 + name.length * 7;
  }
  for (const [row, [workload, outcomes]] of Object.entries(results).entries()) {
    shapes.push(text(16, TOP + (row + 0.5) * rowHeight - 3, workload));
    for (const [index, outcome] of Object.values(outcomes).entries()) {
      const y = TOP + row * rowHeight + index * (BAR + 2);
      for (const { left, of } of PANELS) {
        const width = Math.max(Math.round(of(outcome) * PANEL_WIDTH), 1);
        shapes.push(`<rect x="${left}" y="${y}" width="${width}" height="${BAR}" fill="${COLOURS[index]}"/>`);
        shapes.push(text(left + width + 5, y + BAR - 2, `${(of(outcome) * 100).toFixed(1)}%`, 'font-size="10"'));
      }
    }
  }
  const height = TOP + Object.keys(results).length * rowHeight;
  return `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${height}" font-family="sans-serif" font-size="13" fill="#202124" role="img">
<title>Quota used and calls refused, by workload and limiter, in a simulation</title>
<rect width="100%" height="100%" fill="#fff"/>
${shapes.join('\n')}
</svg>
`;
}
