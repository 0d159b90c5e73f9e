/** An app can load this package twice: as ESM and as CommonJS, or once in each of its bundles. The copies act as one. */

/** A symbol that every copy agrees on. */
export function sharedSymbol(name: string): symbol {
  return Symbol.for(`tokenweir.${name}`);
}

/** The value of this name that all copies share. It is `initial` if this copy is the first to ask. */
export function processWide<Value>(name: string, initial: Value): Value {
  const values = globalThis as Record<symbol, Value>;
  const key = sharedSymbol(name);
  values[key] ??= initial;
  return values[key];
}

/** Makes `instanceof` true of every copy's instances of a class. Its subclasses keep the usual rule. */
export function shareInstances(type: { readonly prototype: object }, name: string): void {
  const mark = sharedSymbol(name);
  Object.defineProperty(type.prototype, mark, { value: true });
  Object.defineProperty(type, Symbol.hasInstance, {
    value(this: unknown, value: Record<symbol, unknown> | undefined): boolean {
      return this === type ? value?.[mark] === true : Function.prototype[Symbol.hasInstance].call(this, value);
    },
  });
}
