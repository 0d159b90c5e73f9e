import { describe, expect, test } from 'vitest';
import { chatReply, event } from '../support/chat.js';
import { setUpUpstream } from '../support/upstream.js';

const BASE = 'http://127.0.0.1/v1';

/** Two accounts at one provider. `answer` gets the account's name, and may give a `Response`. */
function setUpAccounts(first, second, answer = () => undefined) {
  const served = [];
  async function fetch(url, { headers, body }) {
    const account = headers.get('authorization').at(-1);
    served.push(account);
    return answer(account, url, body) ?? Response.json(chatReply(20, 30));
  }
  const providers = [first, second].map((own) => ({ url: 'http://127.0.0.1', own }));
  const { upstream, clock, elapse } = setUpUpstream(providers, { fetch });
  async function call(path, body, method = 'POST') {
    await (await elapse(upstream.fetch(BASE + path, { method, body: body && JSON.stringify(body) }))).text();
    return served.at(-1);
  }
  const chat = (...texts) =>
    call('/chat/completions', {
      model: 'gpt-4.1',
      max_tokens: 30,
      messages: texts.map((content, index) => ({ role: index % 2 ? 'assistant' : 'user', content })),
    });
  return { served, call, chat, clock, upstream };
}

const shareOf = (accounts, name) => accounts.filter((each) => each === name).length / accounts.length;
const times = (count, work) => Promise.all(Array.from({ length: count }, (_, index) => work(index)));

describe('accounts with weights', () => {
  test.each([
    ['different', (index) => `Question ${index}`],
    ['equal', () => 'Hello'],
  ])('share %s calls in proportion', async (_name, textOf) => {
    const { served, chat } = setUpAccounts({ weight: 3 }, { weight: 1 });
    await times(1500, (index) => chat(textOf(index)));
    expect(shareOf(served, 'a')).toBeCloseTo(0.75, 1);
  });

  test('get less as their quota runs out', async () => {
    const quota = (remaining) => ({
      'x-ratelimit-limit-requests': '100000',
      'x-ratelimit-remaining-requests': remaining,
    });
    const { served, chat } = setUpAccounts({ weight: 1 }, { weight: 1 }, (account) =>
      Response.json(chatReply(20, 30), { headers: quota(account === 'a' ? '33000' : '99000') }),
    );
    await times(20, (index) => chat(`Early ${index}`));
    served.length = 0;
    await times(1000, (index) => chat(`Question ${index}`));
    expect(shareOf(served, 'a')).toBeCloseTo(0.25, 1);
  });

  test('keep a conversation, even in another process', async () => {
    const [one, other] = [setUpAccounts({ weight: 1 }, { weight: 1 }), setUpAccounts({ weight: 1 }, { weight: 1 })];
    for (let index = 0; index < 12; index++) {
      const home = await one.chat(`Question ${index}`);
      const later = [
        await one.chat(`Question ${index}`, 'Answer', 'More'),
        await other.chat(`Question ${index}`, 'Answer', 'More'),
      ];
      expect(later).toEqual([home, home]);
    }
    expect(new Set(one.served).size).toBe(2);
  });

  test('move a conversation only when its account is full, and keep it at the new one', async () => {
    const limited = { weight: 1, limits: [{ requests: 3, per: '1h' }] };
    const { served, chat, clock } = setUpAccounts(limited, limited);
    for (let turn = 0; turn < 4; turn++) await chat('Question', 'Answer', `Turn ${turn}`);
    await clock.advance('1h');
    await chat('Question', 'Answer', 'Last');
    expect(served.join('')).toMatch(/^(aaabb|bbbaa)$/);
  });

  test('must have a weight above 0', () => {
    expect(() => setUpAccounts({ weight: 0 }, {})).toThrow(/targets\[0\].weight must be a number above 0/);
  });
});

describe('something that an account has stored', () => {
  const reasoning = { type: 'reasoning', encrypted_content: 'gAAAAABn'.repeat(30) };
  const stored = { id: 'resp_1', output: [{ id: 'rs_1', ...reasoning }], usage: { input_tokens: 1, output_tokens: 1 } };
  const question = { model: 'gpt-4.1', input: 'hi' };

  describe.each([
    ['a whole reply', () => Response.json(stored)],
    [
      'a stream',
      () =>
        new Response(event({ type: 'response.completed', response: stored }), {
          headers: { 'content-type': 'text/event-stream' },
        }),
    ],
  ])('in %s', (_name, reply) => {
    test.each([
      ['/responses', { ...question, previous_response_id: 'resp_1' }],
      ['/responses', { ...question, input: [{ type: 'item_reference', id: 'rs_1' }] }],
      ['/responses', { ...question, input: [reasoning] }],
      ['/responses/resp_1', undefined],
    ])('is asked for only there, even while that fails: %s %#', async (path, body) => {
      let down = 'a';
      const { served, call } = setUpAccounts({}, {}, (account) =>
        account === down ? new Response('', { status: 503 }) : reply(),
      );
      expect(await call('/responses', question)).toBe('b');
      down = 'b';
      served.length = 0;
      await call(path, body, body ? 'POST' : 'GET');
      expect(new Set(served)).toEqual(new Set(['b']));
    });
  });

  test('is known from the start of its stream', async () => {
    const created = Buffer.from(event({ type: 'response.created', response: { id: 'resp_2' } }));
    const open = () => new Response(new ReadableStream({ start: (controller) => controller.enqueue(created) }));
    const { call, upstream } = setUpAccounts({ models: ['other'] }, {}, (_account, url) =>
      url.endsWith('/responses') ? open() : undefined,
    );
    const running = await upstream.fetch(`${BASE}/responses`, {
      method: 'POST',
      body: JSON.stringify({ ...question, stream: true }),
    });
    expect(await call('/responses/resp_2/cancel', {})).toBe('b');
    await running.body.cancel();
  });

  test('such as an uploaded file is not spread', async () => {
    const { served, call } = setUpAccounts({ weight: 1 }, { weight: 99 }, (_account, url) =>
      url.endsWith('/files') ? Response.json({ id: 'file-Ab1' }) : undefined,
    );
    await call('/files', { purpose: 'user_data' });
    const withFile = (text) => [
      {
        role: 'user',
        content: [
          { type: 'input_text', text },
          { type: 'input_file', file_id: 'file-Ab1' },
        ],
      },
    ];
    await times(10, (index) => call('/responses', { model: 'gpt-4.1', input: withFile(`Question ${index}`) }));
    expect(new Set(served)).toEqual(new Set(['a']));
  });

  test('is looked for in order if its owner is not known', async () => {
    const missing = () => Response.json({ error: { code: 'previous_response_not_found' } }, { status: 400 });
    const { served, call } = setUpAccounts({ weight: 1 }, { weight: 99 }, (account) =>
      account === 'a' ? missing() : undefined,
    );
    await call('/responses', { ...question, previous_response_id: 'resp_9' });
    expect(served).toEqual(['a', 'b']);
  });
});
