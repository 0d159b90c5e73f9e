import net from 'node:net';
import { host } from './serve.js';

/** What a client sends at the two ends of a transaction. */
export const BEGIN = /begin /;
export const COMMIT = /commit\0/;

/** Ways to lose a connection at a message, for `relay.at`. */
export const drops = {
  'before the commit arrives': ({ client, server }) => {
    client.destroy();
    server.destroy();
  },
  'after the commit, before its answer': ({ client, server, message }) => {
    client.destroy();
    server.end(message);
  },
  // The client has tried again by the time that the server hears of its first attempt.
  'while the commit is on its way': ({ client, server, message }) => {
    client.destroy();
    setTimeout(() => server.end(message), 50);
  },
};

/** Forwards to the PostgreSQL at `databaseUrl` until the test ends, and fails when it is told to. */
export async function startRelay(databaseUrl) {
  const url = new URL(databaseUrl);
  const target = { host: url.hostname, port: Number(url.port), noDelay: true };
  const clients = new Set();
  let state = 'up';
  let delayed = [];
  let trap;

  const inTurn = (action) => (state === 'silent' ? delayed.push(action) : action());

  function forward(client) {
    if (state === 'down') return client.destroy();
    const server = net.connect(target);
    let isForwarding = true;
    clients.add(client);
    client.on('data', (message) => {
      if (!trap?.pattern.test(message.toString('latin1'))) return inTurn(() => server.write(message));
      const { spring } = trap;
      trap = undefined;
      spring({ client, server, message });
      isForwarding = !client.destroyed;
    });
    server.on('data', (message) => inTurn(() => client.write(message)));
    client.on('close', () => clients.delete(client) && isForwarding && inTurn(() => server.end()));
    server.on('close', () => inTurn(() => client.end()));
    // An error is followed by `close`, which passes it on.
    for (const socket of [client, server]) socket.on('error', () => {});
  }

  const relay = {
    url: '',
    /** Gives the next message that matches to `fault`, in place of the server. It resolves once that has happened. */
    at: (pattern, fault) =>
      new Promise((resolve) => {
        trap = { pattern, spring: (parts) => resolve(fault(parts)) };
      }),
    /** Ends every connection, and refuses new ones. */
    down() {
      state = 'down';
      for (const client of clients) client.destroy();
    },
    /** Keeps back whatever either side sends. */
    silent() {
      state = 'silent';
    },
    up() {
      state = 'up';
      for (const action of delayed) action();
      delayed = [];
    },
  };
  const listener = net.createServer({ noDelay: true }, forward);
  url.port = new URL(await host(listener)).port;
  relay.url = url.href;
  return relay;
}
