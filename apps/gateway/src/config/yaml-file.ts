import { readFile } from 'node:fs/promises';
import {
  type Document,
  isAlias,
  isMap,
  isNode,
  isScalar,
  isSeq,
  LineCounter,
  parseDocument,
  visit,
  type YAMLError,
} from 'yaml';
import { StartError } from '../errors.js';
import { type Mistake, nameOf, type Path } from './mistake.js';
import { filledIn, troublesWith } from './variables.js';

/** Aliases of aliases can make a few lines stand for billions of values. */
const MAX_ALIASES = 1000;

/** A sentence with no full stop, about the place that is `offset` characters into the file. */
interface Finding {
  readonly offset: number;
  readonly message: string;
}

const SYNTAX_MESSAGES: Partial<Record<YAMLError['code'], string>> = {
  DUPLICATE_KEY: 'This field is given twice. Expected it once',
  TAB_AS_INDENT: 'This line is indented with a tab. Expected spaces',
  MULTIPLE_DOCS: 'A second document begins here. Expected one, so remove this line',
  TAG_RESOLVE_FAILED: `Expected no tag. Put quotes around text that begins with !, and write a variable as \${NAME}`,
  BAD_ALIAS: 'Expected an alias such as *name. Put quotes around text that begins with *',
  BAD_DQ_ESCAPE: 'A backslash in double quotes begins an escape. Expected single quotes around text that has one',
};

function syntaxMessage({ code, message, pos: [offset] }: YAMLError, text: string): string {
  if (text.startsWith('${', offset - 1))
    return `Inside { } or [ ], expected quotes around a variable, as in '\${NAME}'`;
  // After a colon, the parser quotes the file, which may have a secret there.
  return SYNTAX_MESSAGES[code] ?? `Expected valid YAML. ${message.replace(/(?<=\w): .*/s, '')}`;
}

/** Windows PowerShell saves UTF-16, with a byte-order mark. */
const ENCODINGS: Partial<Record<string, string>> = { fffe: 'utf-16le', feff: 'utf-16be' };

async function textOf(file: string): Promise<string> {
  const bytes = await readFile(file).catch(({ message }: Error) => {
    throw new StartError(`Could not read the config file ${file}. ${message}`);
  });
  const text = new TextDecoder(ENCODINGS[bytes.toString('hex', 0, 2)]).decode(bytes);
  if (text.includes('\0')) throw new StartError(`${file}:1: Expected text. Save the file as UTF-8.`);
  return text.replace(/\r\n?/g, '\n');
}

const offsetOf = (node: unknown): number => (isNode(node) ? (node.range?.[0] ?? 0) : 0);

/** A YAML file that knows the line of each of its values. No error quotes a value. */
export class YamlFile {
  /** Its variables are filled in. Every scalar is text or `null`, so quotes and variables never change a value's type. */
  readonly data: unknown;
  readonly #name: string;
  readonly #lines = new LineCounter();
  readonly #document: Document;

  static async read(name: string, env: NodeJS.ProcessEnv): Promise<YamlFile> {
    return new YamlFile(name, await textOf(name), env);
  }

  private constructor(name: string, text: string, env: NodeJS.ProcessEnv) {
    this.#name = name;
    this.#document = parseDocument(text, {
      schema: 'failsafe',
      customTags: ['null'],
      merge: true,
      stringKeys: true,
      prettyErrors: false,
      lineCounter: this.#lines,
    });
    // Text that is copied from a web page may have these. YAML would take them for part of a field's name.
    const pasted = text.search(/^[^#\n]*?(^ *|[:-])\u00a0/m);
    if (pasted >= 0)
      throw this.#errorFor([{ offset: pasted, message: 'This line has a no-break space. Expected plain spaces' }]);
    // Any further errors are mostly echoes of the first.
    const [first] = [...this.#document.errors, ...this.#document.warnings];
    if (first) throw this.#errorFor([{ offset: first.pos[0], message: syntaxMessage(first, text) }]);
    this.#fillInVariables(env);
    this.data = this.#followAliases();
  }

  /** An error with a line for each mistake. */
  blame(mistakes: readonly Mistake[]): StartError {
    return this.#errorFor(
      mistakes.map(({ path, complaint }) => ({ offset: this.#find(path), message: `${nameOf(path)} ${complaint}` })),
    );
  }

  #errorFor(findings: readonly Finding[]): StartError {
    const lines = findings
      .toSorted((a, b) => a.offset - b.offset)
      .map(({ offset, message }) => `${this.#name}:${this.#lines.linePos(offset).line}: ${message}.`);
    return new StartError(lines.join('\n'));
  }

  #resolve(node: unknown): unknown {
    return isAlias(node) ? node.resolve(this.#document) : node;
  }

  /** The offset of a setting, or of the nearest one around it if it is missing. */
  #find(path: Path): number {
    let node: unknown = this.#document.contents;
    let offset = offsetOf(node);
    for (const step of path) {
      node = this.#resolve(node);
      const pair = isMap(node) ? node.items.find(({ key }) => isScalar(key) && key.value === step) : undefined;
      node = isSeq(node) ? node.items[step as number] : pair?.value;
      if (!pair && !node) break;
      offset = offsetOf(pair?.key ?? node);
    }
    return offset;
  }

  /** This comes after parsing, so a variable's value is never read as YAML. */
  #fillInVariables(env: NodeJS.ProcessEnv): void {
    const findings: Finding[] = [];
    visit(this.#document, {
      Scalar(role, node) {
        const { value } = node;
        if (typeof value !== 'string') return;
        const isMisplaced = role === 'key' && value.includes('${');
        const troubles = isMisplaced
          ? ["Expected a variable only after a field's colon and a space"]
          : troublesWith(value, env);
        if (value.includes('\uFFFD')) troubles.push('A character here cannot be read. Save the file as UTF-8');
        if (/^[“‘].*[”’]$/.test(value)) troubles.push('This value has curly quotes. Expected straight ones');
        if (troubles.length === 0) node.value = filledIn(value, env);
        findings.push(...troubles.map((message) => ({ offset: offsetOf(node), message })));
      },
    });
    if (findings.length > 0) throw this.#errorFor(findings);
  }

  #followAliases(): unknown {
    const document = this.#document;
    const errorAt = (node: unknown, message: string): StartError =>
      this.#errorFor([{ offset: offsetOf(node), message }]);
    let lastAlias: unknown;
    visit(document, {
      Pair: (_role, { key, value }) => {
        if (!isScalar(key) || key.source !== '<<') return;
        const sources = (isSeq(value) ? value.items : [value]).map((each) => this.#resolve(each));
        if (!sources.every(isMap)) throw errorAt(key, 'After <<, expected the alias of some fields');
      },
      Alias(_role, alias) {
        lastAlias = alias;
        if (alias.resolve(document)) return;
        throw errorAt(alias, 'Expected an anchor above for this alias. Put quotes around text that begins with *');
      },
    });
    try {
      return document.toJS({ maxAliasCount: MAX_ALIASES });
    } catch (error) {
      if (!(error instanceof ReferenceError)) throw error;
      throw errorAt(lastAlias, `The aliases up to here copy too much. Expected at most ${MAX_ALIASES} copies`);
    }
  }
}
