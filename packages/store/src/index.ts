export {
  type Account,
  apply,
  type Crossing,
  createAccount,
  forfeitHolds,
  inspect,
  type Limit,
  type LimitEntry,
  type MeterStatus,
  msUntilEmpty,
  type Reading,
  reserve,
  type Store,
  type StoreHost,
  type Turn,
} from '@tokenweir/core/store';
export { type ConformanceTest, conformanceTests } from './conformance.js';
