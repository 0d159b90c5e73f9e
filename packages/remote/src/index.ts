export { type Link, type LinkListener, TIMEOUT_STEPS } from './link.js';
export { REMOTE_FIELDS, type RemoteOptions, type RemoteSettings, remoteSettings } from './options.js';
export { RemoteStore } from './store.js';
