import { BodyLimitError, checkJsonShape } from '@tokenweir/llm';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { scaled } from '../support/soak.js';

/** A short text is not scanned. */
const padded = (json) => json + ' '.repeat(20_000);

function partsOf(value) {
  if (typeof value !== 'object' || value === null) return 1;
  const values = Object.values(value);
  const keys = Array.isArray(value) ? 0 : values.length;
  return values.length === 0 ? 2 : values.reduce((sum, each) => sum + partsOf(each), 1 + keys);
}

describe.each([
  ['text', String],
  ['bytes', Buffer.from],
])('the shape of JSON as %s', (_name, as) => {
  test('property: its values and keys are counted, and nothing inside a string is', () => {
    const text = fc.string({ unit: fc.constantFrom(...'"\\[{,:好', 'x'.repeat(31), '\\'.repeat(41)) });
    const property = fc.property(fc.array(fc.oneof(text, fc.jsonValue())), (value) => {
      expect(checkJsonShape(as(padded(JSON.stringify(value))))).toBe(partsOf(value));
    });
    fc.assert(property, { seed: 1, numRuns: scaled(200, 2000) });
  });

  test('it may be nested 200 levels deep, and no more', () => {
    const nested = (depth) => as(padded(`${'['.repeat(depth)}0${']'.repeat(depth)}`));
    expect(checkJsonShape(nested(200))).toBe(201);
    expect(() => checkJsonShape(nested(201))).toThrow(BodyLimitError);
    expect(() => checkJsonShape(nested(201))).toThrow('more than 200 levels');
  });

  test('it may have a million parts, and no more', () => {
    const list = (parts) => as(`[${'0,'.repeat(parts - 2)}0]`);
    expect(checkJsonShape(list(1_000_000))).toBe(1_000_000);
    expect(() => checkJsonShape(list(1_000_001))).toThrow('more than 1,000,000 values and keys');
  });

  test.each(['\\\\', '\\"', 'a'])('a string of %s that never ends is one part', (unit) => {
    expect(checkJsonShape(as(`"${unit.repeat(2_000_000)}`))).toBe(1);
  });
});
