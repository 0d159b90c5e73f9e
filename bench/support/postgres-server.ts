import { type ChildProcess, execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { chownSync, existsSync, mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, join } from 'node:path';
import { freePort, HOST } from './redis-server.js';

const DEBIAN_FOLDER = '/usr/lib/postgresql';

/** The folder with PostgreSQL's server programs, if they are installed. Debian keeps them off the `PATH`. */
export function postgresPrograms(): string | undefined {
  const versions = existsSync(DEBIAN_FOLDER) ? readdirSync(DEBIAN_FOLDER).sort((a, b) => Number(b) - Number(a)) : [];
  const folders = [...versions.map((each) => join(DEBIAN_FOLDER, each, 'bin')), ...process.env.PATH!.split(delimiter)];
  return folders.find((folder) => existsSync(join(folder, 'initdb')));
}

/** PostgreSQL refuses to run as root, so root runs it as `nobody`. */
function serverUser(): { uid: number; gid: number } | undefined {
  const idOf = (flag: string): number => Number(execFileSync('id', [flag, 'nobody'], { encoding: 'utf8' }));
  return process.getuid?.() === 0 ? { uid: idOf('-u'), gid: idOf('-g') } : undefined;
}

/** A server of one's own on loopback, with default settings and its data in a scratch folder. */
export class PostgresServer {
  readonly #programs = postgresPrograms();
  readonly #folder = mkdtempSync(`${tmpdir()}/tokenweir-postgres-`);
  readonly #user = serverUser();
  readonly #settings: readonly string[];
  #child: ChildProcess | undefined;
  port = 0;

  /** Each of `settings` replaces a default, as in `'fsync=off'`. */
  constructor(settings: readonly string[] = []) {
    this.#settings = settings.map((setting) => `--${setting}`);
    process.once('exit', this.#discard);
    if (!this.#programs) throw new Error('PostgreSQL is not installed.');
    if (this.#user) chownSync(this.#folder, this.#user.uid, this.#user.gid);
    const args = ['-D', this.#folder, '-U', 'postgres', '-A', 'trust', '-E', 'UTF8', '--no-locale', '--no-sync'];
    execFileSync(`${this.#programs}/initdb`, args, { ...this.#user, cwd: this.#folder });
  }

  url(database = 'postgres', user = 'postgres'): string {
    return `postgres://${user}@${HOST}:${this.port}/${database}`;
  }

  /** Also starts it again after `crash`, with the same port and data. */
  async start(): Promise<this> {
    if (this.#child) return this;
    this.port ||= await freePort();
    const args = ['-D', this.#folder, '-p', String(this.port), '-h', HOST, '-k', '', ...this.#settings];
    const options = { ...this.#user, cwd: this.#folder };
    const child = spawn(`${this.#programs}/postgres`, args, { ...options, stdio: ['ignore', 'ignore', 'pipe'] });
    this.#child = child;
    await new Promise((resolve, reject) => {
      let log = '';
      child.stderr.on('data', (data) => {
        log = log.slice(-4000) + data;
        if (log.includes('ready to accept connections')) resolve(undefined);
      });
      child.on('exit', () => reject(new Error(`PostgreSQL did not start:\n${log}`)));
    });
    return this;
  }

  /** Ends it with no checkpoint and no goodbye to its clients, so that the next start has to recover. */
  async crash(): Promise<void> {
    const child = this.#child;
    this.#child = undefined;
    if (child?.kill('SIGQUIT')) await once(child, 'exit');
  }

  async stop(): Promise<void> {
    await this.crash();
    process.off('exit', this.#discard);
    this.#discard();
  }

  readonly #discard = (): void => {
    this.#child?.kill('SIGQUIT');
    rmSync(this.#folder, { recursive: true, force: true, maxRetries: 3 });
  };
}
