import { processWide } from '@tokenweir/common';

/** Whether this process has made a proxy. Only then are the bytes of a request's body worth keeping once it is parsed. */
export const proxies: { exist: boolean } = processWide('proxies', { exist: false });
