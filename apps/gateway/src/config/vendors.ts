/** The targets that the environment gives, in the variables that the vendors' own SDKs read. */

import { StartError } from '../errors.js';
import type { Blame } from './mistake.js';
import type { ListenAddress } from './own-address.js';
import { checkTargets, type Target } from './targets.js';

interface Vendor {
  /** It is also the name of its format, and its id in the price list. */
  readonly name: NonNullable<Target['format']>;
  /** The first that is set counts. */
  readonly keyVariables: readonly string[];
  readonly urlVariable: string;
  readonly ownURL: string;
  /** Only Anthropic's models have a common name. A list for the others would refuse their next family. */
  readonly models?: readonly string[];
}

const VENDORS: readonly Vendor[] = [
  {
    name: 'openai',
    keyVariables: ['OPENAI_API_KEY'],
    urlVariable: 'OPENAI_BASE_URL',
    ownURL: 'https://api.openai.com/v1',
  },
  {
    name: 'anthropic',
    keyVariables: ['ANTHROPIC_API_KEY'],
    urlVariable: 'ANTHROPIC_BASE_URL',
    ownURL: 'https://api.anthropic.com',
    models: ['claude-*'],
  },
  {
    name: 'google',
    keyVariables: ['GOOGLE_API_KEY', 'GEMINI_API_KEY'],
    urlVariable: 'GOOGLE_GEMINI_BASE_URL',
    ownURL: 'https://generativelanguage.googleapis.com',
  },
];

const NO_PROVIDER =
  'There is no provider to call. Set OPENAI_API_KEY, ANTHROPIC_API_KEY or GEMINI_API_KEY, ' +
  'or list targets in a file and name it with --config.';

function targetOf({ name, ownURL, models }: Vendor, apiKey: string, baseURL = ownURL): Target {
  const target = { name, format: name, baseURL, apiKey };
  // Another host, such as Groq or Ollama, has its own models, and the library finds its prices by its URL.
  const isVendors = URL.parse(baseURL)?.origin === new URL(ownURL).origin;
  return isVendors ? { ...target, provider: name, models } : target;
}

/** A checked target for each vendor whose key is set. */
export async function vendorTargets(env: NodeJS.ProcessEnv, address: ListenAddress): Promise<Target[]> {
  const read = (variable: string): string | undefined => env[variable]?.trim() || undefined;
  const found = VENDORS.flatMap((vendor) => {
    const { keyVariables, urlVariable } = vendor;
    const keyVariable = keyVariables.find(read);
    if (!keyVariable) return [];
    return { keyVariable, urlVariable, target: targetOf(vendor, read(keyVariable)!, read(urlVariable)) };
  });
  if (found.length === 0) throw new StartError(NO_PROVIDER);

  const blame: Blame = ([, index, field], complaint) => {
    const { keyVariable, urlVariable } = found[index as number]!;
    // Only a file can say `apiKey: false`.
    if (field === 'apiKey') return new StartError(`${keyVariable} ${complaint.replace(/, or false .*/, '')}.`);
    return new StartError(`${urlVariable} ${complaint}. Change it, or unset it to call the vendor itself.`);
  };
  const targets = found.map(({ target }) => target);
  await checkTargets(targets, address, blame);
  return targets;
}
