import { type ForkOptions, fork } from 'node:child_process';
import { once } from 'node:events';

export interface ServerProcess {
  readonly port: number;
  ask<Answer>(question: string, count?: number): Promise<Answer>;
  /** The server's microseconds of CPU for each request. Each client sends its next one when its last is answered. */
  cpuPerRequest<Request>(requests: Request[], clients: ((request: Request) => Promise<unknown>)[]): Promise<number>;
  stop(): void;
}

/** Runs a file that calls `serve` or `answer` in a process of its own. */
export async function startServer(file: URL, args: string[] = [], options: ForkOptions = {}): Promise<ServerProcess> {
  const child = fork(file, args, options);
  const onExit = (): never => {
    throw new Error(`The server has stopped: ${file} ${args.join(' ')}`);
  };
  child.on('exit', onExit);
  const [port] = await once(child, 'message');
  async function ask<Answer>(question: string, count = 0): Promise<Answer> {
    child.send([question, count]);
    return (await once(child, 'message'))[0];
  }
  return {
    port,
    ask,
    async cpuPerRequest(requests, clients) {
      const unsent = requests.values();
      const before = await ask<number>('cpu');
      await Promise.all(
        clients.map(async (send) => {
          for (const request of unsent) await send(request);
        }),
      );
      return ((await ask<number>('cpu')) - before) / requests.length;
    },
    stop: () => child.off('exit', onExit).disconnect(),
  };
}
