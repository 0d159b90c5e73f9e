/** Follows a Dockerfile with no engine. Each stage is a folder, and this machine's Node stands in for the base image. */

import { execFileSync } from 'node:child_process';
import { cpSync, mkdirSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { run } from '../support/packing.js';

const linesOf = (file) =>
  readFileSync(file, 'utf8')
    .split('\n')
    .filter((line) => line && !line.startsWith('#'));

/** The last pattern that matches a file, or a folder above it, decides. */
function filesOf(context) {
  const rules = linesOf(join(context, '.dockerignore')).map((line) => {
    const glob = line.replace(/^!/, '');
    const source = glob.replace(/\*\*\/|[*.]/g, (sign) => ({ '**/': '(.*/)?', '*': '[^/]*', '.': '\\.' })[sign]);
    return { pattern: new RegExp(`^${source}(/|$)`), isKept: line.startsWith('!') };
  });
  return readdirSync(context, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map(({ parentPath, name }) => join(parentPath, name).slice(context.length + 1))
    .filter((file) => rules.findLast(({ pattern }) => pattern.test(file))?.isKept ?? true);
}

/** Moves the absolute paths in `text` into the stage's folder. */
const inside = ({ root }, text) => text.replace(/(?<=^|\s)\//g, `${root}/`);

/**
 * Gives the last stage, with its `env`, `user`, `volume`, `port`, `command` and `healthCheck`.
 * An instruction that it does not know throws, so that no step goes untested.
 */
export async function buildImage(context, dockerfile, scratch) {
  const stages = new Map();
  let stage;

  const instructions = {
    FROM(text) {
      const [, name = 'last'] = /^node:\S+(?: AS (\w+))?$/.exec(text);
      const root = join(scratch, name);
      mkdirSync(root, { recursive: true });
      stage = { root, cwd: root, env: { PATH: process.env.PATH }, command: [] };
      stages.set(name, stage);
    },
    WORKDIR(path) {
      stage.cwd = inside(stage, path);
      mkdirSync(stage.cwd, { recursive: true });
    },
    COPY(text) {
      if (text === '. .') {
        for (const file of filesOf(context)) cpSync(join(context, file), join(stage.cwd, file));
        return;
      }
      const [, name, from, to] = /^--from=(\w+) (\S+) (\S+)$/.exec(text);
      mkdirSync(dirname(inside(stage, to)), { recursive: true });
      execFileSync('cp', ['-a', inside(stages.get(name), from), inside(stage, to)]);
    },
    RUN: (script) => run(stage.cwd, 'sh', '-c', inside(stage, script)),
    ENV(text) {
      for (const [name, value] of text.split(' ').map((pair) => pair.split('=')))
        stage.env[name] = inside(stage, value).replace(/\$(\w+)/g, (_, other) => stage.env[other]);
    },
    USER(text) {
      const [uid, gid] = text.split(':').map(Number);
      stage.user = { uid, gid };
    },
    VOLUME: (path) => (stage.volume = inside(stage, path)),
    EXPOSE: (port) => (stage.port = port),
    HEALTHCHECK: (text) => (stage.healthCheck = JSON.parse(text.split(' CMD ')[1])),
    // Only the JSON form parses. The other form would put a shell before the program, which then gets no signal.
    ENTRYPOINT: (text) => stage.command.unshift(...JSON.parse(text)),
    CMD: (text) => stage.command.push(...JSON.parse(text)),
  };

  for (const line of linesOf(join(context, dockerfile))) {
    const [, name, text] = /^(\w+) (.*)/.exec(line);
    if (!instructions[name]) throw new Error(`The instruction ${name} is not known.`);
    await instructions[name](text);
  }
  return stage;
}
