import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { fromDockerignore, type Ignore } from "./dockerignore.js";
import { HearthError } from "./errors.js";
import { archive } from "./pack.js";

const encodingsByMark: Record<string, string> = { fffe: "utf-16le", feff: "utf-16be" };

/** Reads UTF-8 or, with its mark, UTF-16. */
export async function readText(path: string): Promise<string> {
  const data = await readFile(path);
  const decoder = new TextDecoder(encodingsByMark[data.toString("hex", 0, 2)], { fatal: true });
  try {
    const text = decoder.decode(data);
    if (!text.includes("\0")) return text;
  } catch {
    // It is in a legacy encoding.
  }
  throw new HearthError(`${path} is not UTF-8 text`);
}

export function findDockerfile(context: string): string {
  const files = ["Dockerfile", "dockerfile", "Containerfile"].map((name) => join(context, name));
  return files.find(existsSync) ?? join(context, "Dockerfile");
}

export async function readDockerfile(path: string): Promise<string> {
  const text = await readText(path);
  if (!text) throw new HearthError(`${path} is empty`);
  return text;
}

/** A Dockerfile's own ignore file takes the place of the context's. */
async function ignoreFor(context: string, dockerfile?: string): Promise<Ignore> {
  const own = dockerfile ? [`${dockerfile}.dockerignore`] : [];
  const file = [...own, join(context, ".dockerignore")].find(existsSync);
  const text = file ? await readText(file) : "";
  try {
    return fromDockerignore(text);
  } catch (error) {
    throw new HearthError(`${file}: ${(error as Error).message}`);
  }
}

/** Packs a build's context as `hearth template build` does. */
export async function pack(context: string, dockerfile?: string): Promise<AsyncIterable<Uint8Array>> {
  return archive(context, await ignoreFor(context, dockerfile));
}
