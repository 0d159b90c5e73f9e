import { once } from 'node:events';
import { Readable } from 'node:stream';
import { describe, expect, test } from 'vitest';
import { mounts, watch } from '../support/dashboard.js';
import { fillLedger, setUpLedger } from '../support/ledger.js';
import { collect, setUp } from '../support/limiter.js';
import { usePglite } from '../support/postgres.js';
import { host, send, until } from '../support/serve.js';

const { newDb } = usePglite();
const CHUNK = Buffer.alloc(64 * 1024, 'a');

describe.each(Object.keys(mounts))('on %s', (name) => {
  const urlOf = async (handler) => `${await host(await mounts[name](handler))}/a/b?data=csv`;

  /** A dashboard on a ledger whose CSV is made by `read`. */
  async function serveCsv(read) {
    const { limiter } = setUp([]);
    const csv = new Readable({ read });
    const url = await urlOf(watch(limiter, { ledger: { query() {}, csvStream: () => csv } }).handler);
    return { csv, url, warnings: collect(limiter, 'warning') };
  }

  test("the download is the ledger's CSV", async () => {
    const { limiter, book, select } = setUpLedger(await newDb());
    await select(fillLedger(1200));
    const url = await urlOf(watch(limiter, { ledger: book }).handler);
    const { headers, bytes } = await send(url, undefined, { method: 'GET' }).whole();
    expect(headers).toMatchObject({ 'content-type': 'text/csv; charset=utf-8', 'transfer-encoding': 'chunked' });
    expect(String(bytes)).toBe(await book.csv({ by: ['day', 'key', 'model'] }));
  });

  test('it is read at the pace of the client, and ends when that leaves', async () => {
    let chunks = 0;
    const { csv, url, warnings } = await serveCsv(function () {
      setImmediate(() => this.push(++chunks < 1000 ? CHUNK : null));
    });
    const { head, leave } = send(url, undefined, { method: 'GET' });
    (await head).on('error', () => {});
    await until(() => csv.readableLength > 0 || csv.destroyed);
    for (let turn = 0; turn < 1000; turn++) await new Promise(setImmediate);
    expect(chunks).toBeLessThan(500);
    leave();
    await until(() => csv.closed);
    expect(warnings).toEqual([]);
  });

  test('a client may leave before the first byte', async () => {
    const { csv, url, warnings } = await serveCsv(function () {
      this.emit('asked');
    });
    const { leave } = send(url, undefined, { method: 'GET' });
    await once(csv, 'asked');
    leave();
    await until(() => csv.closed);
    expect(warnings).toEqual([]);
  });

  test('HEAD leaves no stream open', async () => {
    const { csv, url } = await serveCsv(function () {
      this.push(CHUNK);
    });
    const { status } = await fetch(url, { method: 'HEAD' });
    expect({ status, isDestroyed: csv.destroyed }).toEqual({ status: 200, isDestroyed: true });
  });

  test('a ledger that fails at the start gets 503', async () => {
    const { url, warnings } = await serveCsv(function () {
      this.destroy(new Error('It is down.'));
    });
    expect({ status: (await fetch(url)).status, warnings }).toMatchObject({
      status: 503,
      warnings: [{ code: 'dashboard_failed' }],
    });
  });

  test('a ledger that fails midway cuts the download', async () => {
    const { csv, url, warnings } = await serveCsv(() => {});
    csv.push(CHUNK);
    const response = await fetch(url);
    csv.destroy(new Error('It is down.'));
    await expect(response.text()).rejects.toThrow('terminated');
    expect(warnings).toMatchObject([{ code: 'dashboard_failed' }]);
  });
});
