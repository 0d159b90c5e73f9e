import { checkFields, invalid, keyOfCredential, processWide, withoutScheme } from '@tokenweir/common';
import { loadIpaddr } from '@tokenweir/lazy';
import { fields, type JsonObject, parseJson } from '@tokenweir/llm';
import { LRUCache } from 'lru-cache';
import type { FrameworkRequest } from './adapter.js';
import { ClientError } from './client-error.js';

export type KeyExtractor = (
  request: Partial<FrameworkRequest> & Pick<FrameworkRequest, 'headers'>,
) => string | undefined;

/** Some proxies forward `192.0.2.1:4711` or `[2001:db8::1]:4711`. */
const WITH_PORT = /^(?:\[(.+)\](?::\d+)?|([\d.]+):\d+)$/;

function networkOf(reported: string, ipv6Subnet: number): string {
  const [, bracketed, dotted] = WITH_PORT.exec(reported) ?? [];
  const address = bracketed ?? dotted ?? reported;
  const ipaddr = loadIpaddr();
  if (!ipaddr.isValid(address)) return address;
  const parsed = ipaddr.process(address);
  if (parsed.kind() === 'ipv4') return parsed.toString();
  const bare = ipaddr.fromByteArray(parsed.toByteArray());
  return `${ipaddr.IPv6.networkAddressFromCIDR(`${bare}/${ipv6Subnet}`)}/${ipv6Subnet}`;
}

/** The client's address as the framework reports it. One customer has a whole IPv6 network, so those are grouped. */
function ip(options: { ipv6Subnet?: number } = {}): KeyExtractor {
  checkFields('the options of keys.ip()', options, ['ipv6Subnet']);
  const { ipv6Subnet = 56 } = options;
  if (!Number.isInteger(ipv6Subnet) || ipv6Subnet < 1 || ipv6Subnet > 128) {
    throw invalid('ipv6Subnet', 'a whole number from 1 to 128', ipv6Subnet);
  }
  const networks = new LRUCache<string, string>({ max: 1000, memoMethod: (address) => networkOf(address, ipv6Subnet) });
  // A Unix socket has no address.
  return ({ ip: address }) => (address?.includes(':') ? networks.memo(address) : address || 'unknown');
}

/** The headers in which clients send an API key, in the order that `apiKey` looks at them. */
export const CREDENTIAL_HEADERS: readonly string[] = ['authorization', 'x-api-key', 'api-key', 'x-goog-api-key'];
export const SECRET_HEADER: RegExp = /auth(orization)?$|api-?key|token|secret|cookie/;

/** Other names under which a secret is sent. Their values are hashed by the limiter, after plans have seen them. */
export const LIKELY_SECRET_HEADER: RegExp = /key$|passw|credential|session/;

/** What a ready-made extractor's keys are: plain text, secrets as they were sent, or hashes of those. */
export type KeyKind = 'plain' | 'secret' | 'hashed';

const kinds = processWide('keyKinds', new WeakMap<object, KeyKind>());

/** It is `undefined` for a `key` option of the app's own. */
export function kindOf(key: unknown): KeyKind | undefined {
  return typeof key === 'function' ? kinds.get(key) : undefined;
}

function ofKind<Extractor extends object>(kind: KeyKind | undefined, extractor: Extractor): Extractor {
  if (kind) kinds.set(extractor, kind);
  return extractor;
}

function readHeader(headers: FrameworkRequest['headers'], name: string): string {
  return String(headers[name] ?? '').trim();
}

/** A header's value, hashed if its name suggests a secret. Use it only after that header has been verified. */
function header(name: string): KeyExtractor {
  if (typeof name !== 'string' || name.trim() === '') throw invalid('the name in keys.header()', 'a header name', name);
  const lowerName = name.trim().toLowerCase();
  const read: KeyExtractor = ({ headers }) => readHeader(headers, lowerName);
  if (!SECRET_HEADER.test(lowerName)) return ofKind(LIKELY_SECRET_HEADER.test(lowerName) ? 'secret' : 'plain', read);
  return ofKind<KeyExtractor>('hashed', ({ headers }) => keyOfCredential(readHeader(headers, lowerName)));
}

/** A token that lasts no longer than this is one that its holder renews. */
const DAY_SECONDS = 86_400;

/** The claims of a JWT, which are read and not verified. There are none if the credential is something else. */
function claimsOf(credential: string): JsonObject {
  const [, payload] = /^ey[\w-]+\.([\w-]+)\.[\w-]*$/.exec(withoutScheme(credential)) ?? [];
  return fields(payload && parseJson(Buffer.from(payload, 'base64url').toString()));
}

function isShortLived(credential: string): boolean {
  const { exp, iat } = claimsOf(credential);
  return typeof exp === 'number' && exp - (typeof iat === 'number' ? iat : Date.now() / 1000) <= DAY_SECONDS;
}

const GEMINI_QUERY = /^(?=[^?#]*\/(?:v1alpha|v1beta|models|tunedModels)[/?])[^?#]*\?([^#]*)/;

/** Google's clients may send the key in the query of a Gemini URL. Elsewhere `key` may mean anything. */
function keysInQuery(url = ''): string[] {
  if (!url.includes('?')) return [];
  const [, query] = GEMINI_QUERY.exec(url) ?? [];
  return query ? new URLSearchParams(query).getAll('key').map((key) => key.trim()) : [];
}

/** The key for one credential, given the key of any other that the request has. */
function keyWith(credential: string, other: string | undefined): string | undefined {
  if (credential === '') return other;
  if (isShortLived(credential)) {
    throw new Error(
      'tokenweir: keys.apiKey() was given a JWT that expires within a day. Each renewal would start with fresh ' +
        'limits. Use keys.jwt(), which goes by its issuer and subject.',
    );
  }
  const key = keyOfCredential(credential) ?? other;
  if (other === undefined || key === other) return key;
  // Only one of them was verified, and a client could change the other with every request.
  const message = `The request has different API keys in two of ${CREDENTIAL_HEADERS.join(', ')} and ?key=. Send one.`;
  throw new ClientError(400, 'conflicting_api_keys', message);
}

/** A hash of the API key, wherever the official clients send it. Use it only after that key has been verified. */
function apiKey(): KeyExtractor {
  return ofKind<KeyExtractor>('hashed', ({ headers, originalUrl }) => {
    let key: string | undefined;
    for (const name of CREDENTIAL_HEADERS) key = keyWith(readHeader(headers, name), key);
    for (const credential of keysInQuery(originalUrl)) key = keyWith(credential, key);
    return key;
  });
}

/** The issuer and subject of the bearer token, as `issuer|subject`. Use it only after that token has been verified. */
function jwt(): KeyExtractor {
  return ofKind<KeyExtractor>('plain', ({ headers }) => {
    const { iss = '', sub } = claimsOf(readHeader(headers, 'authorization'));
    const hasSubject = (typeof sub === 'string' && sub !== '') || typeof sub === 'number';
    // The issuer is escaped, so that no issuer and subject can pass for another pair.
    return hasSubject ? `${String(iss).replace(/[%|]/g, encodeURIComponent)}|${sub}` : undefined;
  });
}

/** Ready-made values for the `key` option. */
export const keys: { ip: typeof ip; header: typeof header; apiKey: typeof apiKey; jwt: typeof jwt } = {
  ip,
  header,
  apiKey,
  jwt,
};

const factories = processWide('keyFactories', new WeakSet<object>());
for (const factory of Object.values(keys)) factories.add(factory);

/** Whether the `key` option is one of `keys`, which the user has forgotten to call. */
export function isKeyFactory(key: unknown): boolean {
  return typeof key === 'function' && factories.has(key);
}

export type KeysFor<Request> = {
  [Name in keyof typeof keys]: (...args: Parameters<(typeof keys)[Name]>) => (request: Request) => string | undefined;
};

/** `keys`, for a framework whose requests have to be looked at through `view`. */
export function keysFor<Request>(view: (request: Request) => FrameworkRequest): KeysFor<Request> {
  function through<Args extends unknown[]>(factory: (...args: Args) => KeyExtractor) {
    function viewingFactory(...args: Args): (request: Request) => string | undefined {
      const extractor = factory(...args);
      return ofKind(kindOf(extractor), (request: Request) => extractor(view(request)));
    }
    factories.add(viewingFactory);
    return viewingFactory;
  }
  return { ip: through(ip), header: through(header), apiKey: through(apiKey), jwt: through(jwt) };
}
