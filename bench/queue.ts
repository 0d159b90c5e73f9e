import { compare, type Round, report, timed } from './support/compare.js';
import { draining, drainingPQueue } from './work/draining.js';
import { tenants, type Work } from './work/work.js';

const CALLS = 100_000;

const roundOf =
  (work: Work): Round =>
  () =>
    timed(CALLS, () => work(CALLS));

for (const waiters of [100, 1000, 10_000, 100_000]) {
  const { one, many, peer } = await compare(
    {
      one: roundOf(draining(waiters, tenants(1))),
      many: roundOf(draining(waiters, tenants(10_000))),
      peer: roundOf(drainingPQueue(waiters)),
    },
    5,
  );
  const work = `Queue and drain ${waiters.toLocaleString('en-US')} prioritised waiters`;
  report(`${work}, one key`, 'µs each', one, 'p-queue', peer);
  report(`${work}, 10,000 keys`, 'µs each', many, 'p-queue', peer);
}
