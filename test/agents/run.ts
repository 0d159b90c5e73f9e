// Installs the agents, and runs this folder's tests in a network namespace that has only loopback. Arguments go to Vitest.
import { execFileSync, spawnSync } from 'node:child_process';
import { agents, INSTALLED } from './agents.js';

/** The namespace of processes ends whatever an agent leaves running. */
const NAMESPACES = ['--map-root-user', '--net', '--pid', '--mount-proc', '--kill-child'];

/** Only the namespace's root can bring loopback up, but PostgreSQL refuses to run as root. So the rest runs as `nobody`. */
const SET_UP = 'ip link set lo up && unshare --map-user=65534 --map-group=65534 "$@"';

const isolated = (...command) =>
  spawnSync('unshare', [...NAMESPACES, 'sh', '-c', SET_UP, 'sh', ...command], {
    stdio: 'inherit',
  });

if (isolated('true').status !== 0) {
  console.error(
    "No network namespace could be made, so no agent was run. They would try their makers' hosts.\n" +
      'This check needs Linux, `unshare`, `ip` and the right to make user namespaces.',
  );
  process.exit(1);
}

// Install scripts would run an agent's code outside the namespace.
const flags = ['--ignore-scripts', '--prefer-offline', '--save-exact', '--no-audit', '--no-fund'];
const packages = agents.map((agent) => `${agent.package}@${agent.version}`);
execFileSync('npm', ['install', '--prefix', INSTALLED, ...flags, ...packages], { stdio: 'inherit' });

const { status } = isolated(
  'npx',
  'vitest',
  'run',
  '--config',
  'test/agents/vitest.config.ts',
  ...process.argv.slice(2),
);
process.exit(status ?? 1);
