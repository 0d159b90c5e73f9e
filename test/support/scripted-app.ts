import Fastify from 'fastify';
import { LimitError } from 'tokenweir';
import * as onFastify from 'tokenweir/fastify';
import * as onFetch from 'tokenweir/fetch';
import { chatRequest, chatUsage, words } from './chat.js';
import { FRAMING_TOKENS, sleep } from './simulated-provider.js';

/** Nothing is sent here, as the provider and both servers are in memory. */
export const BASE_URL = 'http://127.0.0.1/v1';
const CHAT_URL = `${BASE_URL}/chat/completions`;

/** What a request asks for when the app then makes no call. */
const UNMADE_CALL = { model: 'gpt-4.1', words: 10, cap: 50 };

const sizeOf = (call) => ({ model: call.model, inputTokens: call.words + FRAMING_TOKENS, maxOutputTokens: call.cap });
const bodyOf = (call) => chatRequest(words(call.words), { model: call.model, max_tokens: call.cap });
const totalOf = (replies, field) => replies.reduce((sum, { usage }) => sum + usage[field], 0);
const figuresOf = (...replies) => ({
  inputTokens: totalOf(replies, 'prompt_tokens'),
  outputTokens: totalOf(replies, 'completion_tokens'),
});

const REPORTS = {
  'whole reply': (reply) => [reply],
  'with id': (reply) => [{ ...figuresOf(reply), model: reply.model, id: reply.id }],
  'with model': (reply) => [{ ...figuresOf(reply), model: reply.model }],
  figures: (reply) => [figuresOf(reply)],
  // This one is a lie, which no honest script tells.
  'under two ids': (reply) => [reply, { ...reply, id: `${reply.id}-again` }],
};

function ignoreRefusal(error) {
  if (!(error instanceof LimitError)) throw error;
}

/** The whole reply, or the event of a stream that has its usage. A failed call has neither. */
async function replyIn(response) {
  const text = await response.text();
  if (!response.ok) return undefined;
  return JSON.parse(text.startsWith('data:') ? /^data: (.*"usage":\{.*)$/m.exec(text)[1] : text);
}

/** Does what `script` says under one lease. `answer` is its `Response`, and `work` may go on after that. */
function handle({ clock, provider, upstream }, script, lease, doorCap) {
  let settlesNext = script.ending === 'settle';

  /** Gives the provider's response, or a refusal. */
  async function send(call, index) {
    await sleep(clock, call.startsAfterMs);
    let cap = index === 0 ? doorCap : call.cap;
    if (call.extendsFirst) {
      try {
        await lease.extend(sizeOf(call));
      } catch (error) {
        // An `extend` is aborted when its lease is cancelled or its client leaves.
        if (error.name !== 'AbortError') ignoreRefusal(error);
        return Response.json({ error: { message: error.message } }, { status: 429 });
      }
      cap = lease.maxOutputTokens ?? call.cap;
    }
    const { wants, takesMs, fault, stream } = call;
    const body = JSON.stringify({
      ...bodyOf({ ...call, cap }),
      ...(stream && { stream, stream_options: { include_usage: true } }),
      user: script.caller,
      metadata: { name: `${script.name}.${index}`, wants, takesMs, fault },
    });
    return (call.isDirect ? provider.fetch : upstream.fetchFor(lease))(CHAT_URL, { method: 'POST', body });
  }

  /** Only the last report of a script that answers last may end the lease, as more calls need it. */
  function report(usage, mayEnd = true) {
    if (!settlesNext || !mayEnd) return lease.add(usage);
    settlesNext = false;
    lease.settle(usage);
  }

  function start(call, index, turn) {
    const sent = turn.then(() => send(call, index));
    const copy = sent.then((response) => (script.answer === index ? response.clone() : response));
    const reply = copy.then(() => sent).then(replyIn);
    const reported = reply.then(async (read) => {
      await sleep(clock, call.reportsAfterMs);
      const usages = (read && REPORTS[call.report]?.(read)) ?? [];
      for (const usage of usages) report(usage, !script.answersLast || index === script.calls.length - 1);
    });
    return { ...call, copy, reply, reported };
  }

  const calls = [];
  for (const [index, call] of script.calls.entries()) {
    calls.push(start(call, index, (script.callsTakeTurns && calls.at(-1)?.reported) || Promise.resolve()));
  }
  const repliesTo = async (some) => (await Promise.all(some.map(({ reply }) => reply))).filter(Boolean);

  /** One sum has one price, so direct calls are summed by model. Those through upstream are summed all together. */
  async function reportSums() {
    const summed = calls.filter((call) => call.report === 'in a sum');
    const modelOf = ({ isDirect, model }) => (isDirect ? model : undefined);
    for (const model of new Set(summed.map(modelOf))) {
      const replies = await repliesTo(summed.filter((call) => modelOf(call) === model));
      if (replies.length > 0) report({ ...figuresOf(...replies), model }, !script.answersLast);
    }
  }
  const allReported = Promise.all([reportSums(), ...calls.map(({ reported }) => reported)]);

  async function respond() {
    if (script.answersLast) await allReported;
    await sleep(clock, script.answersAfterMs);
    const forwarded = calls[script.answer];
    // Nothing else tells of such a call, so its reply goes out even if the main call has failed.
    const mustForward = forwarded?.isDirect && forwarded.report === 'none';
    if (!mustForward && !(await calls[0]?.copy)?.ok) return Response.json({ error: 'No answer.' }, { status: 502 });
    if (forwarded) {
      const { body, status, headers } = await forwarded.copy;
      return new Response(body, { status, headers: { 'content-type': headers.get('content-type') } });
    }
    if (script.answer !== 'total usage') return Response.json({ text: 'Hello' });
    const { inputTokens, outputTokens } = figuresOf(...(await repliesTo(calls)));
    return Response.json({ object: 'chat.completion', choices: [], usage: chatUsage(inputTokens, outputTokens) });
  }
  const answer = respond();

  async function finish() {
    const { ok } = await answer;
    if (script.ending === 'settle') await allReported;
    if (script.ending === 'cancel' || (script.door === 'acquire' && !ok)) lease.cancel();
    else lease.settle();
    await allReported;
  }
  return { answer, work: finish() };
}

/* Each door admits one request, runs `handler(lease, cap)`, and resolves once the client has done with the response. */

async function byAcquire(limiter, script, main, handler) {
  const call = { key: script.caller, ...(script.hasNoEstimate ? { estimate: false } : sizeOf(main)) };
  const lease = await limiter.acquire(call).catch(ignoreRefusal);
  if (lease) await handler(lease, (!script.hasNoEstimate && lease.maxOutputTokens) || main.cap);
}

const optionsOf = (limiter, { caller, hasNoEstimate }) => ({
  limiter,
  key: () => caller,
  ...(hasNoEstimate && { estimate: false }),
});

async function byFetch(limiter, script, main, handler) {
  const limit = onFetch.rateLimit(optionsOf(limiter, script));
  const route = limit.wrap(async (request, lease) => handler(lease, (await request.json()).max_tokens));
  const init = { method: 'POST', headers: { 'content-type': 'application/json' }, body: JSON.stringify(bodyOf(main)) };
  const response = await route(new Request(CHAT_URL, init));
  await (script.clientLeaves ? response.body.cancel() : response.text());
}

async function byFastify(limiter, script, main, handler) {
  const url = new URL(CHAT_URL).pathname;
  const preHandler = onFastify.rateLimit(optionsOf(limiter, script));
  const app = Fastify().post(url, { preHandler }, (request) => handler(request.tokenweir, request.body.max_tokens));
  await app.inject({ method: 'POST', url, body: bodyOf(main) });
}

const DOORS = { acquire: byAcquire, fetch: byFetch, fastify: byFastify };

/** Plays one request, until its client and its handler have both finished. */
export async function play(world, script) {
  let handled;
  await sleep(world.clock, script.arrivesAfterMs);
  await DOORS[script.door](world.limiter, script, script.calls[0] ?? UNMADE_CALL, (lease, cap) => {
    handled = handle(world, script, lease, cap);
    return handled.answer;
  });
  await handled?.work;
}
