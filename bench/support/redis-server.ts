import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import { tmpdir } from 'node:os';

export async function freePort(): Promise<number> {
  const server = createServer().listen(0, '127.0.0.1');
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

  constructor(command: string, args: string[] = []) {
    this.#command = command;
    this.#args = args;
  }

  /** Also starts it again after `kill`, with the same port and data. */
  async start(): Promise<this> {
    this.port ||= await freePort();
    const args = [
      '--port',
      String(this.port),
      '--bind',
      '127.0.0.1',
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
        if (/ready to accept/i.test(log)) resolve(undefined);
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
    rmSync(this.#folder, { recursive: true, force: true });
  }
}
