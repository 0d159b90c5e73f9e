const { readFileSync } = require('node:fs');

// It must match the JavaScript around it, which is why package.json pins tiktoken to one version.
module.exports = readFileSync(require.resolve('tiktoken/lite/tiktoken_bg.wasm'), 'base64');
