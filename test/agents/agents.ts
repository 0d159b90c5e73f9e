import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { networkInterfaces, tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { text } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';

export const INSTALLED = fileURLToPath(new URL('../../.cache/agents', import.meta.url));

/** The only file in an agent's working folder. No prompt has its text, so only a tool call can reveal that. */
export const NOTE = { name: 'note.txt', text: 'The heron stands on the weir.' };

const PROMPT = `What does ${NOTE.name} say?`;
const TIMEOUT_MS = 45_000;

/** `setUp` gives the arguments, variables and files in the home folder that point an agent at a gateway. */
export const agents = [
  {
    name: 'Codex',
    package: '@openai/codex',
    version: '0.177.4',
    program: 'bin/codex.js',
    setUp: ({ url, key }) => ({
      args: ['exec', '--skip-git-repo-check', PROMPT],
      env: { GATEWAY_KEY: key },
      files: {
        '.codex/config.toml': [
          'model_provider = "gateway"',
          '[model_providers.gateway]',
          'name = "Gateway"',
          `base_url = "${url}/v1"`,
          'env_key = "GATEWAY_KEY"',
          'wire_api = "responses"',
        ].join('\n'),
      },
    }),
  },
  {
    name: 'Claude Code',
    package: '@anthropic-ai/claude-code',
    version: '2.1.358',
    program: 'cli-wrapper.cjs',
    setUp: ({ url, key }) => ({
      args: ['-p', PROMPT],
      env: { ANTHROPIC_BASE_URL: url, ANTHROPIC_AUTH_TOKEN: key },
      files: {},
    }),
  },
  {
    name: 'Gemini CLI',
    package: '@google/gemini-cli',
    version: '0.72.0',
    program: 'bundle/gemini.js',
    setUp: ({ url, key }) => ({
      args: ['--skip-trust', '-p', PROMPT],
      env: { GOOGLE_GEMINI_BASE_URL: url, GEMINI_API_KEY: key },
      files: { '.gemini/settings.json': JSON.stringify({ security: { auth: { selectedType: 'gemini-api-key' } } }) },
    }),
  },
];

function write(path, content) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, content);
}

/**
 * Asks an agent what the note says, through any gateway. `gateway` is `{ url, key }`, and the URL has no `/v1`.
 * The exit code is `null` if the agent had to be stopped.
 */
export async function runAgent(agent, gateway) {
  if (Object.keys(networkInterfaces()).join() !== 'lo') {
    throw new Error('Agents may only run where there is no network but loopback. Use `npm run check:agents`.');
  }
  const { args, env, files } = agent.setUp(gateway);
  const scratch = mkdtempSync(join(tmpdir(), 'tokenweir-agent-'));
  const [home, work, temporary] = ['home', 'work', 'tmp'].map((name) => join(scratch, name));
  for (const folder of [home, temporary]) mkdirSync(folder);
  write(join(work, NOTE.name), NOTE.text);
  for (const [name, content] of Object.entries(files)) write(join(home, name), content);

  const child = spawn(process.execPath, [join(INSTALLED, 'node_modules', agent.package, agent.program), ...args], {
    cwd: work,
    env: { HOME: home, TMPDIR: temporary, PATH: `${dirname(process.execPath)}:/usr/bin:/bin`, ...env },
    stdio: ['ignore', 'pipe', 'pipe'],
    // Each agent is a launcher with a child, so its whole group has to be stopped.
    detached: true,
  });
  const timer = setTimeout(() => process.kill(-child.pid, 'SIGKILL'), TIMEOUT_MS);
  try {
    const [stdout, stderr, [exitCode]] = await Promise.all([
      text(child.stdout),
      text(child.stderr),
      once(child, 'exit'),
    ]);
    return { exitCode, stdout, stderr };
  } finally {
    clearTimeout(timer);
    rmSync(scratch, { recursive: true, force: true, maxRetries: 3 });
  }
}
