import { fork } from 'node:child_process';
import { once } from 'node:events';
import type { Commands } from './worker.js';

/** The parent's handle on a worker. It takes one command at a time. */
export class WorkerProcess {
  readonly #child = fork(new URL('worker.ts', import.meta.url), {
    execArgv: ['--import', 'tsx'],
    // JSON has no `Infinity`.
    serialization: 'advanced',
  });
  readonly #exited = once(this.#child, 'exit');

  constructor() {
    // A frozen worker would not notice that its parent has gone.
    const kill = (): void => this.signal('SIGKILL');
    process.once('exit', kill);
    void this.#exited.then(() => process.off('exit', kill));
  }

  get isAlive(): boolean {
    return this.#child.exitCode === null && this.#child.signalCode === null;
  }

  async ask<Name extends keyof Commands>(
    name: Name,
    ...args: Parameters<Commands[Name]>
  ): Promise<Awaited<ReturnType<Commands[Name]>>> {
    this.#child.send([name, ...args]);
    const answer = await Promise.race([once(this.#child, 'message'), this.#exited.then(() => undefined)]);
    if (!answer) throw new Error(`A worker ended during '${name}'.`);
    return answer[0].result;
  }

  signal(signal: NodeJS.Signals): void {
    this.#child.kill(signal);
  }

  async kill(): Promise<void> {
    this.signal('SIGKILL');
    await this.#exited;
  }
}
