export function loadIpaddr(): typeof import('ipaddr.js');
export function loadPrices(): typeof import('@pydantic/genai-prices');

export function loadTiktoken(): typeof import('tiktoken/lite/init');
/** Deflated, in base64. */
export function loadTiktokenWasm(): string;
export function loadRanks(encoding: 'o200k_base' | 'cl100k_base'): { bpe_ranks: string };

export function loadBusboy(): Pick<typeof import('@fastify/busboy'), 'Busboy'>;
export function loadEventStreamCodec(): Pick<typeof import('@smithy/eventstream-codec'), 'EventStreamCodec'>;
export function loadIconv(): Pick<typeof import('iconv-lite').default, 'decode' | 'encodingExists'>;
export function loadImageSize(): Pick<typeof import('image-size'), 'imageSize'>;
export function loadTemporal(): Pick<typeof import('temporal-polyfill'), 'Temporal'>;
