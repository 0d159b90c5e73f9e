// A Cloudflare Worker with the kind of limit that its URL names.
import { rateLimit } from 'tokenweir/fetch';

const handlers = {};

export default {
  fetch(request) {
    const unit = new URL(request.url).pathname.slice(1);
    handlers[unit] ??= rateLimit({
      key: 'acme',
      limits: [{ [unit]: unit === 'requests' ? 1 : 1000 }],
      maxWait: 0,
    }).wrap(() => new Response('ok'));
    return handlers[unit](request).catch((error) => new Response(String(error), { status: 500 }));
  },
};
