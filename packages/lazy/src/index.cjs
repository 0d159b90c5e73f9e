// These are CommonJS because a plain `require` is the only synchronous load on first use that every bundler can follow.
// The build replaces each file of `embedded/` with its value.
// A library here must have a CommonJS build, or it would fail in Jest.

exports.loadIpaddr = () => require('ipaddr.js');
exports.loadPrices = () => require('@pydantic/genai-prices');

exports.loadTiktoken = () => require('tiktoken/lite/init');
exports.loadTiktokenWasm = () => require('./embedded/tiktoken-wasm.cjs');
exports.loadRanks = (encoding) =>
  encoding === 'o200k_base'
    ? require('tiktoken/encoders/o200k_base.json')
    : require('tiktoken/encoders/cl100k_base.json');

exports.loadImageSize = () => require('image-size');
exports.loadLuxon = () => require('luxon');

let busboy;

/** Busboy needs Node's own modules. An ESM bundle looks for those through a global `require`, so it has one for that moment. */
exports.loadBusboy = () => {
  const isLent = !busboy && !('require' in globalThis);
  if (isLent) globalThis.require = process.getBuiltinModule;
  try {
    busboy ??= require('@fastify/busboy');
    return busboy;
  } finally {
    if (isLent) delete globalThis.require;
  }
};
