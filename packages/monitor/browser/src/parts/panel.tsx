import type { ComponentChildren, JSX } from 'preact';
import { useEffect, useRef, useState } from 'preact/hooks';
import type { FromStore, Provenance } from '../../../src/dashboard/sources.js';
import type { Loaded } from '../data.js';
import { dateTime, duration } from '../format.js';

const STALE_MS = 10_000;
const HISTORY_MS = 300_000;

/** What a panel's figures cover, and when they were read, by this browser's clock. */
export interface Source {
  readonly covers: string;
  readonly asOf: number | undefined;
  readonly problem?: string | undefined;
  /** The age from which they stand out as old. */
  readonly staleMs?: number;
}

export function fromProcess({ data, localTime }: Loaded<Provenance>, since?: number): Source {
  const { now, recordingSince } = data!;
  const start = since ?? (now - recordingSince < HISTORY_MS ? recordingSince : undefined);
  return {
    covers: `This process, ${start === undefined ? 'last 5 min' : `since ${dateTime(start)}`}`,
    asOf: localTime(now),
  };
}

export function fromStore({ data, localTime }: Loaded<Provenance>, { asOf, problem }: FromStore): Source {
  const covers = data!.store.isShared ? 'All processes' : "This process's store";
  return { covers, asOf: asOf === undefined ? undefined : localTime(asOf), problem };
}

export function Age({ asOf, staleMs = STALE_MS }: Pick<Source, 'asOf' | 'staleMs'>): JSX.Element {
  const [, tick] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => tick(Date.now()), 1000);
    return () => clearInterval(timer);
  }, []);
  if (asOf === undefined) return <span class="age warn">not read</span>;
  const ageMs = Math.max(Date.now() - asOf, 0);
  const text = `${ageMs < 1000 ? 'under 1 s' : duration(ageMs - (ageMs % 1000))} old`;
  return <span class={ageMs >= staleMs ? 'age warn' : 'age'}>{text}</span>;
}

/** Whether the reader has selected text in it, or is moving through its rows with the keyboard. */
function isBeingRead(element: HTMLElement): boolean {
  const selection = getSelection();
  const hasSelection = selection !== null && !selection.isCollapsed && selection.containsNode(element, true);
  return hasSelection || element.querySelector('tbody :focus-visible') !== null;
}

interface PanelProps {
  readonly title: string;
  readonly source: Source;
  readonly children: ComponentChildren;
  readonly class?: string;
  /** What the reader has asked to see, such as a page. A change to it is always shown. */
  readonly choice?: unknown;
}

/** New figures would reorder its rows, so it keeps the old ones while they are being read. Their age shows that. */
export function Panel(latest: PanelProps): JSX.Element {
  const element = useRef<HTMLElement>(null);
  const shown = useRef(latest);
  if (!element.current || !isBeingRead(element.current) || latest.choice !== shown.current.choice)
    shown.current = latest;
  const { title, source, children } = shown.current;
  return (
    <section ref={element} aria-label={title} class={latest.class}>
      <div class="heading">
        <h2>{title}</h2>
        <p class="source">
          {source.covers} · <Age asOf={source.asOf} staleMs={source.staleMs} />
        </p>
      </div>
      {source.problem && (
        <p class="bad">
          {source.problem}{' '}
          {source.asOf === undefined ? 'These figures are unknown.' : 'These figures may be out of date.'}
        </p>
      )}
      {source.asOf === undefined ? !source.problem && <p class="muted">Still being read.</p> : children}
    </section>
  );
}
