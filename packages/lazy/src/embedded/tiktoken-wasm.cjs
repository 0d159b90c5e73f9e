const { readFileSync } = require('node:fs');
const { deflateSync } = require('node:zlib');

// It must match the JavaScript around it, which is why package.json pins tiktoken to one version.
module.exports = deflateSync(readFileSync(require.resolve('tiktoken/lite/tiktoken_bg.wasm'))).toString('base64');
