import { startSimulatedProvider } from './simulated-provider.js';

const { PROVIDER_BASE_URL, PROVIDER_API_KEY, PORT = '3000' } = process.env;
if (PROVIDER_BASE_URL && !PROVIDER_API_KEY) throw new Error('Set PROVIDER_API_KEY as well as PROVIDER_BASE_URL.');

/** It stands in unless the environment names a real provider. */
export const simulated = PROVIDER_BASE_URL ? undefined : await startSimulatedProvider();

export const provider = {
  baseURL: (simulated?.baseURL ?? PROVIDER_BASE_URL ?? '').replace(/\/$/, ''),
  apiKey: simulated ? 'simulated' : (PROVIDER_API_KEY ?? ''),
};

export const host = '127.0.0.1';
export const port = Number(PORT);

export function announce(address: unknown): string {
  const url = `http://${host}:${(address as { port: number }).port}`;
  console.log(`Listening on ${url}`);
  return url;
}
