import { type Command, Option } from 'commander';
import { adminKeyIn } from '../admin/auth.js';
import { parseUrl } from './values.js';

const TIMEOUT_MS = 60_000;

/** A command that has failed. Its message is all that the operator needs to see. */
export class CommandError extends Error {}

export interface AdminOptions {
  readonly url: string;
  readonly json?: true;
}

/** Adds a command that calls a running gateway. */
export function adminCommand(parent: Command, usage: string, description: string): Command {
  return parent
    .command(usage)
    .description(description)
    .addOption(
      new Option('--url <url>', 'where the gateway is')
        .env('TOKENWEIR_URL')
        .argParser(parseUrl)
        .default('http://127.0.0.1:8080'),
    )
    .option('--json', 'print JSON');
}

function adminKey(): string {
  try {
    return adminKeyIn(process.env);
  } catch {
    throw new CommandError('Set TOKENWEIR_ADMIN_KEY to the admin key that the gateway was started with.');
  }
}

/** The API names a field as `body/usd`, which the operator has typed as `--usd`. */
function inTermsOfOptions(message: string): string {
  return message
    .replace(/\b(?:body|querystring)\/(\w+)(?:\/\d+)? /g, '--$1: ')
    .replace(/\bparams\/name /, "The team's name: ");
}

function failureOf(url: string, { status, headers }: Response, error?: { code?: string; message?: string }): string {
  if (status >= 300 && status < 400)
    return `${url} redirects to ${headers.get('location')}. The admin key is not sent on, so give the gateway's own --url.`;
  if (error?.code === 'invalid_admin_key') return `TOKENWEIR_ADMIN_KEY is not the admin key of the gateway at ${url}.`;
  if (error?.code && error.message) return inTermsOfOptions(error.message);
  return `${url} answered ${status}, but not as the gateway does. Check --url.`;
}

/** Calls the admin API. The `fields` of a GET are its query, and those of any other request are its body. */
export async function callAdmin<Answer>(
  url: string,
  method: 'GET' | 'POST' | 'PATCH' | 'DELETE',
  path: string,
  fields?: object,
): Promise<{ status: number; answer: Answer }> {
  const query = method === 'GET' && fields ? `?${new URLSearchParams(fields as Record<string, string>)}` : '';
  const body = method === 'GET' ? undefined : JSON.stringify(fields);
  const response = await fetch(`${url}/admin${path}${query}`, {
    method,
    headers: { authorization: `Bearer ${adminKey()}`, ...(body && { 'content-type': 'application/json' }) },
    body,
    redirect: 'manual',
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).catch((error: Error) => {
    const { message, code } = (error.cause ?? error) as NodeJS.ErrnoException;
    throw new CommandError(`No answer from ${url} (${message.trim() || code}). Start the gateway, or give its --url.`);
  });
  const answer = (await response.json().catch(() => undefined)) as (Answer & { error?: object }) | undefined;
  if (!response.ok || !answer) throw new CommandError(failureOf(url, response, answer?.error));
  return { status: response.status, answer };
}
