import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import { tmpdir } from 'node:os';

export const HOST = '127.0.0.1';

export async function freePort(): Promise<number> {
  const server = createServer().listen(0, HOST);
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  await once(server.close(), 'close');
  return port;
}

/** A server of one's own on loopback, with its data in a scratch folder. */
export class RedisServer {
  readonly #command: string;
  readonly #args: string[];
  readonly #folder = mkdtempSync(`${tmpdir()}/tokenweir-redis-`);
  #child: ChildProcess | undefined;
  port = 0;

  /** `config` is the text of a configuration file, which a Sentinel must have. */
  constructor(command: string, args: string[] = [], config = '') {
    this.#command = command;
    this.#args = args;
    writeFileSync(`${this.#folder}/redis.conf`, config);
    process.once('exit', this.#discard);
  }

  /** Also starts it again after `kill`, with the same port and data. */
  async start(): Promise<this> {
    this.port ||= await freePort();
    const args = [
      `${this.#folder}/redis.conf`,
      '--port',
      String(this.port),
      '--bind',
      HOST,
      '--dir',
      this.#folder,
      '--save',
      '',
      ...this.#args,
    ];
    const child = spawn(this.#command, args, { stdio: ['ignore', 'pipe', 'inherit'] });
    this.#child = child;
    await new Promise((resolve, reject) => {
      let log = '';
      child.stdout.on('data', (data) => {
        log += data;
        if (/ready to accept|sentinel id is/i.test(log)) resolve(undefined);
      });
      child.on('exit', () => reject(new Error(`Redis did not start:\n${log}`)));
    });
    return this;
  }

  signal(signal: NodeJS.Signals): void {
    this.#child?.kill(signal);
  }

  async kill(): Promise<void> {
    if (this.#child?.kill('SIGKILL')) await once(this.#child, 'exit');
  }

  async stop(): Promise<void> {
    await this.kill();
    process.off('exit', this.#discard);
    this.#discard();
  }

  readonly #discard = (): void => {
    this.signal('SIGKILL');
    rmSync(this.#folder, { recursive: true, force: true });
  };
}
