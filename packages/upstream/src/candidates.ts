/** Chooses where a call may go, and in what order. */

import type { AddressedRequest } from './addressed-request.js';
import { type Conversation, conversationOf } from './balancer.js';
import type { Caller } from './caller.js';
import type { Deployment } from './deployment.js';
import type { Settings } from './settings.js';
import type { Target } from './target.js';

/** One model at one target, as a way to serve one call. */
export interface Candidate {
  readonly deployment: Deployment;
  /** It is `undefined` for a call that is not routed by its model. */
  readonly model: string | undefined;
  /** It is there if targets with weights share such calls. */
  readonly conversation: Conversation | undefined;
  tries: number;
  notBefore: number;
  /** Whether its next attempt is a retry that its target's budget has yet to allow. */
  needsRetryBudget?: boolean;
}

/** A call that is not routed has one target: the owner of what it names, or else the one that it was addressed to. */
function soleTarget({ targets }: Settings, addressed: AddressedRequest, owner: Target | undefined): Target | undefined {
  if (!addressed.isProxied) return addressed.origin && (owner ?? addressed.origin);
  // A call that names no model runs the provider's default, which a list of models does not allow.
  const { kind, model = kind.isPaid ? '' : undefined } = addressed.request;
  const able = targets.filter((target) => addressed.canGoTo(target) && (model === undefined || target.serves(model)));
  return able.find((target) => target === owner) ?? able[0];
}

/** `isDowngraded` says that the caller has spent enough to be sent to the cheaper model. */
export function candidatesFor(
  settings: Settings,
  addressed: AddressedRequest,
  caller: Caller,
  isDowngraded: boolean,
): Candidate[] {
  const { targets, downgrade, adaptiveLimiter, storedState, balancer, clock } = settings;
  const { origin, request } = addressed;
  const storedIds = storedState?.idsOf(request) ?? [];
  const owner = storedState?.ownerOf(storedIds);
  if (!request.isRoutable) {
    const target = soleTarget(settings, addressed, owner);
    const deployment = target && adaptiveLimiter.deploymentFor(target, undefined);
    return deployment ? [{ deployment, model: undefined, conversation: undefined, tries: 0, notBefore: 0 }] : [];
  }

  const speakers = targets
    .filter((target) => addressed.canGoTo(target))
    .sort((a, b) => Number(b === origin) - Number(a === origin));
  // Something stored whose owner is not known is most likely at the first target.
  const conversation = balancer && storedIds.length === 0 ? conversationOf(request.json!, caller.key) : undefined;
  const servedBy = (name: string): Candidate[] =>
    settings.modelsFor(name).flatMap((model) => {
      const listed = speakers.filter((target) => target.serves(model));
      const deployments = listed.map((target) => adaptiveLimiter.deploymentFor(target, model));
      const ordered = conversation ? balancer!.order(deployments, conversation, clock.now()) : deployments;
      return ordered.map((deployment) => ({ deployment, model, conversation, tries: 0, notBefore: 0 }));
    });

  const asked = servedBy(request.model!);
  const served = isDowngraded ? [servedBy(downgrade!.to), asked] : [asked];
  const choices = served.map((each) => each.filter(({ model }) => caller.allows(model!)));
  const atOwner = choices.map((each) => each.filter(({ deployment }) => deployment.target === owner));
  // The others are tried only if the owner does not serve the model at all.
  const chosen = [...atOwner, ...choices].find((each) => each.length > 0);
  // If all are forbidden, the first is kept so that the caller's limits refuse it, and say why.
  return chosen ?? asked.slice(0, 1);
}
