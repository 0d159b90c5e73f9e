// These are CommonJS because a plain `require` is the only synchronous load on first use that every bundler can follow.
// The build replaces each file of `embedded/` with its value, and bundles each one of `vendored/` with its library.

exports.loadIpaddr = () => require('ipaddr.js');
exports.loadPrices = () => require('@pydantic/genai-prices');

exports.loadTiktoken = () => require('tiktoken/lite/init');
exports.loadTiktokenWasm = () => require('./embedded/tiktoken-wasm.cjs');
exports.loadRanks = (encoding) =>
  encoding === 'o200k_base'
    ? require('tiktoken/encoders/o200k_base.json')
    : require('tiktoken/encoders/cl100k_base.json');

exports.loadBusboy = () => require('./vendored/busboy.cjs');
exports.loadEventStreamCodec = () => require('./vendored/eventstream-codec.cjs');
exports.loadIconv = () => require('./vendored/iconv-lite.cjs');
exports.loadImageSize = () => require('./vendored/image-size.cjs');
exports.loadTemporal = () => require('./vendored/temporal.cjs');
