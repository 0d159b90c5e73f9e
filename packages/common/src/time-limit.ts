/** Settles as `work` does, or as `onTimeout` does after `ms` of real time. The work itself goes on. */
export function within<Result>(ms: number, work: Promise<Result>, onTimeout: () => Result): Promise<Result> {
  let timer: ReturnType<typeof setTimeout>;
  const timedOut = new Promise((resolve) => {
    timer = setTimeout(resolve, ms);
  });
  return Promise.race([work, timedOut.then(onTimeout)]).finally(() => clearTimeout(timer));
}
