import { invalid } from '@tokenweir/common';
import { LRUCache } from 'lru-cache';
import type { Caller } from '../call.js';
import type { LimitOptions } from './options.js';
import { type Matcher, modelGlob } from './when.js';

/** One name in a limit's `models`. */
export interface ModelPattern {
  readonly text: string;
  readonly matches: Matcher;
}

const NAMES = "a model's name such as 'gpt-4.1*', or a list of such names";

/** A function gives the same few names again and again. */
const MAX_COMPILED = 1000;

function namesIn(option: string, given: unknown, expected: string): string[] {
  const names: unknown[] = [given].flat();
  if (names.every((name): name is string => typeof name === 'string' && name.trim() !== '')) return names;
  throw invalid(option, expected, given);
}

const patternOf = (option: string, text: string): ModelPattern => ({ text, matches: modelGlob(option, text) });

/** Compiles a limit's `models`. The result throws if a function in it does, or gives what is not a list of names. */
export function compileModels(
  path: string,
  limitName: string,
  models: LimitOptions['models'],
): (caller: Caller) => readonly ModelPattern[] {
  if (typeof models !== 'function') {
    const option = `${path}.models`;
    const names = namesIn(option, models, `${NAMES}, or a function of the call`);
    const patterns = names.map((text) => patternOf(option, text));
    return () => patterns;
  }
  const option = `the result of the models function of limit "${limitName}"`;
  const compiled = new LRUCache<string, ModelPattern>({
    max: MAX_COMPILED,
    memoMethod: (text) => patternOf(option, text),
  });
  return (caller) =>
    namesIn(option, models(caller) || [], NAMES).map((text) => compiled.get(text) ?? compiled.memo(text));
}
