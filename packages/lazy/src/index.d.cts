export function loadIpaddr(): typeof import('ipaddr.js');
export function loadPrices(): typeof import('@pydantic/genai-prices');

export function loadTiktoken(): typeof import('tiktoken/lite/init');
/** Deflated, in base64. */
export function loadTiktokenWasm(): string;
export function loadRanks(encoding: 'o200k_base' | 'cl100k_base'): { bpe_ranks: string };

export function loadImageSize(): typeof import('image-size');
export function loadBusboy(): typeof import('@fastify/busboy');
export function loadLuxon(): typeof import('luxon');
