import { createHmac } from 'node:crypto';
import { hostname } from 'node:os';
import { checkFields, httpUrlOf, invalid } from '@tokenweir/common';
import type { Channel } from './alert.js';

/** A receiver's answer other than success. It leaves out the URL, which is often a secret. */
export class DeliveryError extends Error {
  readonly isFinal: boolean;
  readonly retryAfterMs: number;

  constructor({ status, headers }: Response) {
    super(`The receiver answered ${status}.`);
    this.isFinal = status < 500 && status !== 408 && status !== 429;
    this.retryAfterMs = Number(headers.get('retry-after')) * 1000 || 0;
  }
}

/** An error shows only the value's type, because the value may be a secret. */
function checkUrl(option: string, url: unknown): string {
  const parsed = httpUrlOf(url);
  if (parsed) return parsed.href;
  throw invalid(option, 'an http or https URL without credentials', typeof url === 'string' ? 'other text' : url);
}

async function post(
  url: string,
  body: string,
  signal: AbortSignal,
  headers: Record<string, string> = {},
): Promise<void> {
  const init = { method: 'POST', headers: { 'content-type': 'application/json', ...headers }, body, signal };
  const response = await fetch(url, { ...init, redirect: 'manual' });
  await response.body?.cancel();
  if (!response.ok) throw new DeliveryError(response);
}

/** Posts to a Slack incoming webhook. */
export function slack(webhookUrl: string): Channel {
  const url = checkUrl('the URL of slack()', webhookUrl);
  return function slack({ message }, signal) {
    const text = message.replaceAll('&', '&amp;').replaceAll('<', '&lt;').replaceAll('>', '&gt;');
    return post(url, JSON.stringify({ text, mrkdwn: false, unfurl_links: false }), signal);
  };
}

/** Triggers a PagerDuty event: critical at 100%, an error from 95%, and a warning below or for a shadow limit. */
export function pagerDuty(options: { routingKey: string; url?: string }): Channel {
  checkFields('the options of pagerDuty()', options, ['routingKey', 'url']);
  const url = checkUrl('url', options.url ?? 'https://events.pagerduty.com/v2/enqueue');
  const { routingKey } = options;
  if (typeof routingKey !== 'string' || routingKey.trim() === '')
    throw invalid('routingKey', 'an integration key', routingKey);
  return function pagerDuty(alert, signal) {
    const share = alert.shadow ? 0 : alert.threshold;
    const severity = share >= 1 ? 'critical' : share >= 0.95 ? 'error' : 'warning';
    const payload = { summary: alert.message.slice(0, 1024), source: hostname(), severity, custom_details: alert };
    return post(
      url,
      JSON.stringify({ routing_key: routingKey.trim(), event_action: 'trigger', dedup_key: alert.id, payload }),
      signal,
    );
  };
}

/** Posts the alert as JSON, signed as Standard Webhooks describes. */
export function webhook(options: { url: string; secret: string }): Channel {
  checkFields('the options of webhook()', options, ['url', 'secret']);
  const url = checkUrl('url', options.url);
  const [, encoded = ''] = /^\s*(?:whsec_)?([A-Za-z\d+/]+=*)\s*$/.exec(options.secret) ?? [];
  const key = Buffer.from(encoded, 'base64');
  if (key.length < 24) throw invalid('secret', "'whsec_' and then at least 24 bytes in base64", `${key.length} bytes`);
  return function webhook(alert, signal) {
    const now = new Date();
    const id = `msg_${alert.id}`;
    const timestamp = String(Math.floor(now.getTime() / 1000));
    const body = JSON.stringify({ type: 'tokenweir.threshold', timestamp: now, data: alert });
    const signature = createHmac('sha256', key).update(`${id}.${timestamp}.${body}`).digest('base64');
    return post(url, body, signal, {
      'webhook-id': id,
      'webhook-timestamp': timestamp,
      'webhook-signature': `v1,${signature}`,
    });
  };
}
