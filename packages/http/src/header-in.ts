/** A header's value, among headers whose names may be in any case. */
export function headerIn(headers: Readonly<Record<string, unknown>> | undefined, lowerName: string): unknown {
  for (const name in headers) {
    if (name.length === lowerName.length && name.toLowerCase() === lowerName) return headers[name];
  }
  return undefined;
}
