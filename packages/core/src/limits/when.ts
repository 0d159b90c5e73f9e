import { invalid } from '@tokenweir/common';
import { canonicalModel, isObject, UNREADABLE_MODEL } from '@tokenweir/llm';
import type { Caller } from '../call.js';
import { fieldNamed, fieldOf } from './by.js';

export type Matcher = (text: string) => boolean;

/** Matching takes time linear in the text's length, which a regular expression with several `.*` would not. */
function glob(pattern: string): Matcher {
  const [first = '', ...middle] = pattern.split('*');
  const last = middle.pop();
  if (last === undefined) return (text) => text === pattern;
  return (text) => {
    if (!text.startsWith(first)) return false;
    let position = first.length;
    for (const part of middle) {
      position = text.indexOf(part, position);
      if (position === -1) return false;
      position += part.length;
    }
    return text.length - last.length >= position && text.endsWith(last);
  };
}

/** Its matcher takes a model's canonical name. */
export function modelGlob(option: string, pattern: string): Matcher {
  const canonical = canonicalModel(pattern);
  if (canonical === '*' && pattern.trim() !== '*') {
    throw invalid(option, "a pattern for the model's own name, as provider prefixes are ignored", pattern);
  }
  const matches = glob(canonical);
  // `claude-sonnet-4-*` has to match the canonical `claude-sonnet-4.5`.
  const hasDashedVersion = /\d-\*/.test(canonical);
  const matchesName = (name: string): boolean =>
    matches(name) || (hasDashedVersion && matches(name.replaceAll('.', '-')));
  // A variant such as `:thinking` or `:free` is still that model.
  return (model) => matchesName(model) || (model.includes(':') && matchesName(canonicalModel(model.split(':', 1)[0]!)));
}

/** Compiles a limit's `when`. A call that lacks a field does not match it, and one whose model is unreadable may be for any. */
export function compileWhen(option: string, when: unknown): (caller: Caller) => boolean {
  if (!isObject(when)) throw invalid(option, "an object such as { model: 'gpt-4.1*' }", when);
  const conditions = Object.entries(when).map(([name, value]) => {
    const field = fieldNamed(name);
    const patterns: unknown[] = [value].flat();
    if (patterns.length === 0 || !patterns.every((each) => ['string', 'number', 'boolean'].includes(typeof each))) {
      throw invalid(`${option}.${field}`, 'a string or a list of strings', value);
    }
    const read = fieldOf(field);
    const matchers = patterns.map(String).map((each) => (field === 'model' ? modelGlob(option, each) : glob(each)));
    return (caller: Caller): boolean => {
      const text = read(caller);
      if (field === 'model' && text === UNREADABLE_MODEL) return true;
      return text !== undefined && matchers.some((matches) => matches(text));
    };
  });
  return (caller) => conditions.every((holds) => holds(caller));
}
