import type { JSX } from 'preact';
import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import uPlot from 'uplot';
import type { Series } from '../../../src/dashboard/charts.js';
import { compact } from '../format.js';

const HEIGHT = 160;
const COLOURS = ['#1f9e96', '#e07b2a', '#6c7ce0', '#d4508f', '#8a9a2b', '#9b6bd3'];
const STEPS: Readonly<Record<string, number>> = {
  ArrowLeft: -1,
  ArrowRight: 1,
  PageDown: -10,
  PageUp: 10,
  Home: -Infinity,
  End: Infinity,
};

interface ChartProps {
  readonly label: string;
  /** Seconds since 1970. */
  readonly times: number[];
  readonly series: readonly Series[];
  readonly timeText: (seconds: number) => string;
  readonly valueText?: (value: number) => string;
  /** With this, each value is a bar of that many seconds. */
  readonly barSeconds?: number;
}

const colourOf = (index: number): string => COLOURS[index % COLOURS.length]!;
const themed = (name: string) => (): string => getComputedStyle(document.body).getPropertyValue(name);

function optionsOf({ series, timeText, valueText = compact, barSeconds }: ChartProps, width: number): uPlot.Options {
  const axis = { stroke: themed('--muted'), grid: { stroke: themed('--rule'), width: 1 }, ticks: { show: false } };
  const margin = (barSeconds ?? 0) / 2;
  return {
    width,
    height: HEIGHT,
    legend: { show: false },
    cursor: { drag: { x: false }, y: false },
    scales: {
      x: { time: false, range: (_plot, first, last) => [first - margin, last + margin] },
      y: { range: (_plot, _least, most) => [0, (most || 1) * 1.1] },
    },
    axes: [
      {
        ...axis,
        size: 26,
        space: 80,
        incrs: [1, 2, 5, 10, 15, 30, 60, 120].map((count) => count * (barSeconds ?? 1)),
        values: (_plot, ticks) => ticks.map(timeText),
      },
      { ...axis, size: 60, values: (_plot, ticks) => ticks.map((tick) => valueText(tick)) },
    ],
    series: [
      {},
      ...series.map(({ isLimit }, index) => ({
        stroke: colourOf(index),
        width: 2,
        dash: isLimit ? [6, 4] : [],
        points: { show: false },
        ...(barSeconds && { paths: uPlot.paths.bars!({ size: [0.8] }), fill: colourOf(index), width: 0 }),
      })),
    ],
  };
}

/** The legend gives the values at the pointer, or at the place chosen with the arrow keys, or else the latest. */
export function Chart(props: ChartProps): JSX.Element {
  const { label, times, series, timeText, valueText = compact } = props;
  const box = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot>(undefined);
  const [hidden, setHidden] = useState<readonly string[]>([]);
  // This is a time and not an index, so that it stays put as the chart moves on.
  const [chosenTime, choose] = useState<number | undefined>(undefined);
  const chosen = times.indexOf(chosenTime!);
  const index = chosen === -1 ? times.length - 1 : chosen;

  // Only other series need another plot.
  useLayoutEffect(() => {
    const element = box.current!;
    const created = new uPlot(optionsOf(props, element.clientWidth), [[]], element);
    created.over.addEventListener('pointermove', ({ offsetX }) => choose(created.data[0][created.posToIdx(offsetX)]));
    created.over.addEventListener('mouseleave', () => choose(undefined));
    const observer = new ResizeObserver(() => created.setSize({ width: element.clientWidth, height: HEIGHT }));
    observer.observe(element);
    plot.current = created;
    return () => {
      observer.disconnect();
      created.destroy();
    };
  }, [JSON.stringify(series.map((each) => each.label))]);

  useLayoutEffect(() => {
    const blank = times.map(() => null);
    plot.current!.setData([times, ...series.map((each) => (hidden.includes(each.label) ? blank : each.values))]);
  }, [times, series, hidden]);

  function step(event: KeyboardEvent): void {
    const change = STEPS[event.key];
    if (change === undefined) return;
    event.preventDefault();
    const time = times[Math.min(Math.max(index + change, 0), times.length - 1)]!;
    choose(time);
    plot.current!.setCursor({ left: plot.current!.valToPos(time, 'x'), top: 0 });
  }

  const toggle = (name: string): void =>
    setHidden(hidden.includes(name) ? hidden.filter((each) => each !== name) : [...hidden, name]);
  const textOf = ({ values }: Series): string => (values[index] === null ? 'none' : valueText(values[index]!));
  return (
    <>
      <div
        ref={box}
        class="chart"
        tabIndex={0}
        role="slider"
        aria-label={`Time in the chart of ${label}`}
        aria-valuemin={0}
        aria-valuemax={times.length - 1}
        aria-valuenow={index}
        aria-valuetext={[timeText(times[index]!), ...series.map((each) => `${each.label} ${textOf(each)}`)].join(', ')}
        onKeyDown={step}
        onBlur={() => choose(undefined)}
      />
      <div class="legend">
        <time>{timeText(times[index]!)}</time>
        {series.map((each, place) => (
          <button
            key={each.label}
            type="button"
            aria-pressed={!hidden.includes(each.label)}
            onClick={() => toggle(each.label)}
          >
            <span class="swatch" style={{ borderColor: colourOf(place) }} />
            <bdi>{each.label}</bdi> <b>{textOf(each)}</b>
          </button>
        ))}
      </div>
    </>
  );
}
