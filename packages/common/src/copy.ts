/** The same text in memory of its own. V8 keeps a whole string alive for as long as any slice of it is. */
export function copyOf(text: string): string {
  return ` ${text}`.slice(1);
}
