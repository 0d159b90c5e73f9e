// Finds a Redis server for the tests and benchmarks, and installs one if there is none.
import { spawnSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';

const CONDA_PREFIX = fileURLToPath(new URL('../.cache/redis', import.meta.url));
const CANDIDATES = [process.env.REDIS_SERVER, 'redis-server', 'valkey-server', `${CONDA_PREFIX}/bin/redis-server`];
const INSTALLERS = [
  process.getuid?.() === 0 && 'apt-get update && apt-get install -y --no-install-recommends redis-server',
  `micromamba create -y -p "${CONDA_PREFIX}" -c conda-forge redis-server`,
  `conda create -y -p "${CONDA_PREFIX}" --override-channels -c conda-forge redis-server`,
];

const find = () => CANDIDATES.find((command) => command && spawnSync(command, ['--version']).status === 0);

/** @returns {string | undefined} the command that starts it */
export function redisServer() {
  for (const installer of INSTALLERS) {
    if (find()) break;
    if (installer) spawnSync(installer, { shell: true, stdio: 'ignore', timeout: 300_000 });
  }
  return find();
}
