/** `${NAME}` in the file's values. */

export const VARIABLE = /\$\{([A-Za-z_]\w*)\}/g;

/** Says why the variables in `text` cannot be filled in, if they cannot. */
export function troublesWith(text: string, env: NodeJS.ProcessEnv): string[] {
  if (text.replace(VARIABLE, '').includes('${')) return [`Expected a variable's name and no more, as in \${NAME}`];
  const names = [...text.matchAll(VARIABLE)].map(([, name]) => name!);
  return names.filter((name) => !env[name]?.trim()).map((name) => `The variable ${name} is not set, or is empty`);
}

/** A value is trimmed, since one from a file or a secret store often ends in a line break. */
export function filledIn(text: string, env: NodeJS.ProcessEnv): string {
  return text.replace(VARIABLE, (_, name: string) => env[name]!.trim());
}
