export const daySeconds = 86_400;

/** Reads `key=value` entries. */
export function parsePairs(entries: string[]): Record<string, string> {
  const pairs = new Map<string, string>();
  for (const entry of entries) {
    const [, key, value] = entry.match(/^([^=]+?)\s*=\s*(.*)$/) ?? [];
    if (!key) throw new Error(`"${entry}" must have the form key=value`);
    if (pairs.has(key)) throw new Error(`"${key}" is given twice`);
    pairs.set(key, value);
  }
  return Object.fromEntries(pairs);
}

/** Reads pairs on one line. A comma or a space ends a value only where another `key=` follows. */
export function parseFilter(line = ""): Record<string, string> {
  return parsePairs(line.split(/[\s,]+(?=[^\s,=]+=)/).filter(Boolean));
}

/** What was typed into a form. An empty field is undefined, so that the API's default applies. */
export class Values {
  private readonly data: FormData;

  /** The key stays the same while the same values are sent again. */
  constructor(
    form: HTMLFormElement,
    readonly idempotency_key?: string,
  ) {
    this.data = new FormData(form);
  }

  exact(name: string): string {
    return String(this.data.get(name) ?? "");
  }

  text(name: string): string {
    return this.exact(name).trim();
  }

  optional(name: string): string | undefined {
    return this.text(name) || undefined;
  }

  number(name: string, factor = 1): number | undefined {
    return this.text(name) ? Number(this.text(name)) * factor : undefined;
  }

  /** Reads a number of days, which may have a fraction. */
  days(name: string): number | undefined {
    const seconds = this.number(name, daySeconds);
    return seconds && Math.ceil(seconds);
  }

  checked(name: string): boolean {
    return this.data.has(name);
  }

  /** Takes commas, spaces or new lines between the words. */
  words(name: string): string[] | undefined {
    return this.text(name).match(/[^\s,]+/g) ?? undefined;
  }

  /** Takes one pair a line. */
  pairs(name: string): Record<string, string> {
    const lines = this.text(name).split("\n");
    return parsePairs(lines.map((line) => line.trim()).filter(Boolean));
  }
}
