import { hash } from 'node:crypto';
import { fields, items, type JsonObject, textOf } from '@tokenweir/llm';
import { LRUCache } from 'lru-cache';
import type { Deployment } from './deployment.js';
import type { Target } from './target.js';

const MAX_CONVERSATIONS = 100_000;
/** This much of a conversation's first message tells it from others. */
const OPENING_LENGTH = 4096;
/** An account that seems to have no quota left still gets a few calls, which show when it has some again. */
const LEAST_ROOM = 0.01;

export interface Conversation {
  /** A hash of its caller and of its opening, which every turn repeats. */
  readonly id: string;
  /** Whether it may have something in a prompt cache already. */
  readonly isContinued: boolean;
}

/** Clients move cache marks from turn to turn, and may spell a message as text or as a list, so only its text counts. */
function textIn(message: unknown): string {
  const { content = fields(message).parts } = fields(message);
  const parts = items(typeof message === 'string' ? message : content);
  return parts.map((part) => textOf(part) ?? textOf(fields(part).text) ?? '').join('');
}

export function conversationOf(json: JsonObject, callerKey: unknown): Conversation {
  const messages = items(json.messages ?? json.contents ?? json.input ?? json.prompt);
  const first = messages.findIndex((message) => (fields(message).role ?? 'user') === 'user');
  const named = textOf(json.prompt_cache_key);
  const opening = named ?? textIn(messages[first]).slice(0, OPENING_LENGTH);
  const hasReply = messages.some((message) => /^(assistant|model)$/.test(textOf(fields(message).role) ?? ''));
  return { id: hash('sha1', `${callerKey}\n${opening}`, 'base64'), isContinued: named !== undefined || hasReply };
}

/** Shares a model's calls among the targets that have weights, and keeps each conversation on one of them. */
export class Balancer {
  #homes: LRUCache<string, Target> | undefined;

  /**
   * The same deployments, with those that have weights in the order to try them. It is weighted rendezvous hashing, so
   * processes mostly agree on a conversation's target without being told.
   */
  order(deployments: readonly Deployment[], conversation: Conversation, now: number): Deployment[] {
    const { id, isContinued } = conversation;
    const home = this.#homes?.get(id);
    const scoreOf = (deployment: Deployment): number => {
      const { target } = deployment;
      if (isContinued && target === home) return Infinity;
      // The same opening may begin many conversations, which must not all go to one target.
      const draw =
        home && !isContinued ? Math.random() : hash('sha1', id + target.name, 'buffer').readUInt32BE() / 2 ** 32;
      return (target.weight! * Math.max(deployment.roomAt(now), LEAST_ROOM)) / -Math.log(draw);
    };
    const weighted = deployments
      .filter(({ target }) => target.weight !== undefined)
      .map((deployment) => ({ deployment, score: scoreOf(deployment) }))
      .sort((a, b) => b.score - a.score);
    // It is noted before it is sent, so that equal calls in the same instant are spread too.
    if (!home && weighted[0]) this.noteSent(conversation, weighted[0].deployment.target);
    return deployments.map((each) => (each.target.weight === undefined ? each : weighted.shift()!.deployment));
  }

  noteSent({ id }: Conversation, target: Target): void {
    this.#homes ??= new LRUCache({ max: MAX_CONVERSATIONS });
    this.#homes.set(id, target);
  }
}
