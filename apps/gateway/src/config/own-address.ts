import type { LookupAddress } from 'node:dns';
import { lookup } from 'node:dns/promises';
import { BlockList } from 'node:net';
import { networkInterfaces } from 'node:os';

export interface ListenAddress {
  readonly host: string;
  readonly port: number;
}

const EVERYWHERE = ['0.0.0.0', '::'];

/** A name that cannot be found has no addresses. */
const addressesOf = (host: string): Promise<LookupAddress[]> =>
  lookup(host.replace(/^\[|\]$/g, ''), { all: true }).catch(() => []);

const familyOf = (address: string): 'ipv4' | 'ipv6' => (address.includes(':') ? 'ipv6' : 'ipv4');
const isIn = (list: BlockList, addresses: readonly LookupAddress[]): boolean =>
  addresses.some(({ address }) => list.check(address, familyOf(address)));

function listOf(addresses: readonly string[]): BlockList {
  const list = new BlockList();
  for (const address of addresses) list.addAddress(address, familyOf(address));
  return list;
}

/** People use these for one another, so they count as one address. A call to 0.0.0.0 goes to loopback. */
const LOOPBACK = listOf([...EVERYWHERE, '::1']);
LOOPBACK.addSubnet('127.0.0.0', 8);

/** Whether a call to `baseURL` would come back to a gateway that listens at `host` and `port`. */
export async function isOwnAddress(baseURL: string, { host, port }: ListenAddress): Promise<boolean> {
  const url = new URL(baseURL);
  if (Number(url.port || (url.protocol === 'https:' ? 443 : 80)) !== port) return false;
  const [called, bound] = await Promise.all([addressesOf(url.hostname), addressesOf(host)]);
  if (isIn(LOOPBACK, called) && isIn(LOOPBACK, bound)) return true;
  const own = isIn(listOf(EVERYWHERE), bound)
    ? Object.values(networkInterfaces()).flatMap((each) => each ?? [])
    : bound;
  return isIn(listOf(own.map(({ address }) => address)), called);
}
