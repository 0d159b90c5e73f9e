/** The kinds of model call that the simulated provider is sent, and what it answers to each. */

import { chatBody, excerpt, times } from '../support/prompts.js';
import { EVENTS, eventsOf, REPLY } from '../support/replies.js';

export interface CallKind {
  readonly title: string;
  /** How many of them make a round of about a tenth of a second. */
  readonly count: number;
  /** The earlier turns of its conversation, of 2 KB each. They are the same in every call, and the last turn is new. */
  readonly turns?: number;
  /** The reply is whole if there are none. */
  readonly events?: readonly string[];
  /** How long the provider waits after the event at an index. */
  readonly pauseMs?: (index: number) => number;
}

export const CALLS = {
  whole: { title: 'whole reply', count: 200 },
  conversation: { title: 'whole reply to a 200 KB conversation', count: 32, turns: 100 },
  burst: { title: '50 events', count: 80, events: EVENTS },
  steady: { title: '50 events 1 ms apart', count: 32, events: EVENTS, pauseMs: () => 1 },
  long: { title: '5,000 events', count: 16, events: eventsOf(5000) },
  pausing: { title: 'a pause after the first event', count: 1, events: EVENTS, pauseMs: (index) => (index ? 0 : 10) },
} satisfies Record<string, CallKind>;

export type CallName = keyof typeof CALLS;

/** Makes a new body each time. Its `user` field, which every gateway passes on, tells the provider the kind. */
export function bodiesOf(name: CallName): () => string {
  const { turns = 0, events }: CallKind = CALLS[name];
  const history = times(turns, () => excerpt(2000));
  const fields = events && { stream: true, stream_options: { include_usage: true }, user: name };
  return () => chatBody([...history, excerpt(2000)], fields);
}

export function answerTo(name: CallName): string {
  const { events }: CallKind = CALLS[name];
  return events?.join('') ?? JSON.stringify(REPLY);
}
