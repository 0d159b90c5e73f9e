/** Keeps clients from the cloud storage that a provider would read or write with the operator's credentials. */

import { invalid } from '@tokenweir/common';
import type { Reference } from './references.js';

const STORAGE_SCHEME = /^[\s\p{C}]*(gs|gcs|s3[an]?|bq)(:\/|:\\|%3a)/iu;
/** Bedrock takes whatever is here for an address in S3. */
const S3_PLACE = /^s3location\.uri$|\.s3uri$/;
const MAX_HOST_LENGTH = 254;
const WEB_SCHEME = /^[\s\p{C}]*https?:/iu;
/** The bucket is either the start of the host's name or the start of the path. */
const GOOGLE_STORAGE_HOST =
  /^(?:(.+)\.)?(?:[a-z-]*storage[a-z-]*(?:\.[\w.-]+)?\.googleapis|storage\.(?:mtls\.)?cloud\.google)\.com\.?$/;
const GOOGLE_STORAGE_API = /^https?:\/\/www\.googleapis\.com\.?\/(\w+\/)?storage\//;
/** Firebase's links name the bucket in the path, and escape the slashes of the object's name. */
const FIREBASE_LINK = /^https:\/\/firebasestorage\.googleapis\.com\/v0\/b\/([^/]+)\/o\/(.+)/;
/** Results of a provider's own searches, which clients send back. It does not fetch them again. */
const CITATION = /^(citations?|annotations|urlcitation|sources|action)\./;
/** A part that is `..`, or a spelling that a server might decode to one. */
const MAY_CLIMB = /(^|\/|%2f)(\.|%2e){2}([/?#;\s]|%2f|$)|\\|%5c|%25|\p{Cc}/iu;
const PREFIX = /^(gs|s3):\/\/([\w.-]+)(\/[^*]*)?$/i;

/** The `gs://` address that a web address stands for, if it is in Google's storage. */
function asGoogleStorage(value: string): string | undefined {
  if (!WEB_SCHEME.test(value) || !URL.canParse(value)) return undefined;
  const { hostname, pathname, origin } = new URL(value);
  const [, bucket, object] = FIREBASE_LINK.exec(origin + pathname) ?? [];
  if (object) return `gs://${bucket}/${object.replace(/%2f/gi, '/')}`;
  const match = GOOGLE_STORAGE_HOST.exec(hostname.slice(-MAX_HOST_LENGTH));
  if (match) return match[1] ? `gs://${match[1]}${pathname}` : `gs:/${pathname}`;
  // Its bucket is not worked out, so no prefix allows it.
  return GOOGLE_STORAGE_API.test(origin + pathname) ? 'gs://' : undefined;
}

/** Schemes and buckets have no letter case, and the names of objects do. */
function normalised(address: string): string {
  return address.trim().replace(/^\w+:\/\/[^/]*/, (start) => start.toLowerCase());
}

/** The option `files` of a proxy. */
export class AllowedFiles {
  /** Each ends in a slash, so that `gs://bucket` does not allow `gs://bucket-other`. */
  readonly #folders: readonly string[];

  constructor(prefixes: readonly unknown[]) {
    this.#folders = prefixes.map((given) => {
      if (typeof given !== 'string' || !PREFIX.test(given.trim()) || MAY_CLIMB.test(given.trim()))
        throw invalid('each of files', "a bucket or a folder, such as 'gs://bucket' or 's3://bucket/public/'", given);
      return normalised(given).replace(/\/?$/, '/');
    });
  }

  /** `mayReachGoogle` says that Google may serve the call. It alone signs its requests for web addresses of its storage. */
  allows({ place, value }: Reference, mayReachGoogle: boolean): boolean {
    const isAddress = STORAGE_SCHEME.test(value) || S3_PLACE.test(place);
    const address = isAddress ? value : mayReachGoogle && !CITATION.test(place) ? asGoogleStorage(value) : undefined;
    if (address === undefined) return true;
    const path = `${normalised(address)}/`;
    return !MAY_CLIMB.test(value) && this.#folders.some((folder) => path.startsWith(folder));
  }
}
