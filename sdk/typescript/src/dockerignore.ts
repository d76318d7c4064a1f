// Reads a .dockerignore as Docker does. @balena/dockerignore has Docker's rules of 2020, which let more files through.
import { posix } from "node:path";

const token = /\*\*\/?|\\.|\[(?:\\.|[^\]])+\]|./gsu;
const wildcards: Record<string, string> = { "**/": "(.*/)?", "**": "(.*/)?", "*": "[^/]*", "?": "[^/]" };

function isLiteral(text: string): boolean {
  return /^[^*?[\]\\]$/u.test(text);
}

function byCodePoint(character: string): string {
  return `\\u{${character.codePointAt(0)?.toString(16)}}`;
}

function translate(text: string): string {
  if (isLiteral(text) || text === "]") return byCodePoint(text);
  // JavaScript refuses a backslash before most punctuation.
  return wildcards[text] ?? text.replace(/\\([^A-Za-z0-9])/gu, (_, character) => byCodePoint(character));
}

/** A ** stands for whole folders, except at the end of a pattern, or at the start of one with no other wildcard. */
function expression(tokens: string[]): string {
  const parts = tokens.map(translate);
  if (tokens.at(-1) === "**") parts[parts.length - 1] = ".*";
  if (tokens[0] === "**" && tokens.slice(1).every(isLiteral)) parts[0] = ".*";
  return parts.join("");
}

function compile(rule: string): RegExp {
  const pattern = rule.replace(/^!/, "").trim();
  const cleaned = posix.normalize(pattern).replace(/^\/|\/$/g, "") || "/";
  const tokens: string[] = cleaned.match(token) ?? [];
  if (/^!\/*$/.test(rule) || tokens.includes("[") || tokens.includes("\\")) throw new SyntaxError("it is incomplete");
  return new RegExp(`^${expression(tokens)}(/.*)?$`, "su");
}

interface Rule {
  pattern: RegExp;
  wanted: boolean;
}

function parseRule(text: string): Rule {
  try {
    return { pattern: compile(text), wanted: text.startsWith("!") };
  } catch (cause) {
    throw new SyntaxError(`"${text}" is not a pattern`, { cause });
  }
}

/** The last pattern that matches a name, or a folder above it, decides. A bad pattern is a SyntaxError. */
export class Ignore {
  readonly hasExceptions: boolean;
  readonly #lastFirst: Rule[];

  constructor(rules: string[]) {
    this.#lastFirst = rules.map(parseRule).reverse();
    this.hasExceptions = this.#lastFirst.some((rule) => rule.wanted);
  }

  wants(name: string): boolean {
    return this.#lastFirst.find((rule) => rule.pattern.test(name))?.wanted ?? true;
  }
}

export function fromDockerignore(text: string): Ignore {
  const lines = text.split(/[\r\n]/).filter((line) => !line.startsWith("#") && line.trim());
  return new Ignore(lines.map((line) => line.trim()));
}

function atAnyDepth(pattern: string): string {
  if (/^!?\/*$/.test(pattern)) throw new SyntaxError(`"${pattern}" is not a pattern`);
  return /\/[^/]/.test(pattern) ? pattern : pattern.replace(/^!?/, "$&**/");
}

/** A pattern with no slash before its end matches at any depth, as in git. */
export function excluding(patterns: string[]): Ignore {
  return new Ignore(patterns.map(atAnyDepth));
}
