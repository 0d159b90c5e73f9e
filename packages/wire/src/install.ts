import { enableContext, onContextEntered } from '@tokenweir/core/context';
import { interceptAgents } from './agents.js';
import { globalDispatcher, HAS_DISPATCHERS, interceptGlobalDispatchers } from './dispatchers.js';
import { markInstalled } from './interception.js';

/** Begins to look at the requests that this process makes. Until then, tokenweir has touched no client. */
export function installInterception(): void {
  if (!HAS_DISPATCHERS || !markInstalled()) return;
  enableContext();
  globalDispatcher();
  interceptGlobalDispatchers();
  onContextEntered(interceptGlobalDispatchers);
  interceptAgents();
}
