import type { Terminal } from "@xterm/xterm";

/** Waiting beyond this slows a flood at its source. */
const maxUnparsedBytes = 256 << 10;
/** A stream starts with what has been kept, which comes in one burst. */
const burstGapMs = 100;
const maxBurstMs = 1000;
const answer = /^(\[[?>]?[\d;]+\$?[cnRty]$|\[[IO]$|[\]P]..)/;

/** Writes a shell's output. The terminal answers some of it, and an answer to old output would be typed into the shell. */
export class Output {
  private unparsedBytes = 0;
  private unparsedReplays = 0;
  private burstStart = -Infinity;
  private burstEnd = -Infinity;

  /** item is where the tab keeps the number of the last event that it has shown. */
  constructor(
    private readonly terminal: Terminal,
    private readonly item: string,
  ) {}

  beginReplay(): void {
    this.burstStart = performance.now();
    this.burstEnd = this.burstStart + burstGapMs;
  }

  /** The terminal gives its answers in the same way as the person's keys, which must never be dropped. */
  isStaleAnswer(input: string): boolean {
    return this.unparsedReplays > 0 && input.startsWith("\x1b") && answer.test(input.slice(1));
  }

  async write(event: number, bytes: Uint8Array): Promise<void> {
    const replays = Number(this.isOld(event));
    this.unparsedReplays += replays;
    this.unparsedBytes += bytes.length;
    const parsed = new Promise<void>((done) =>
      this.terminal.write(bytes, () => {
        this.unparsedReplays -= replays;
        this.unparsedBytes -= bytes.length;
        done();
      }),
    );
    if (this.unparsedBytes > maxUnparsedBytes) await parsed;
  }

  private isOld(event: number): boolean {
    const now = performance.now();
    const wasShown = event <= Number(sessionStorage.getItem(this.item) ?? -1);
    if (wasShown) this.burstStart = now;
    if (!wasShown) sessionStorage.setItem(this.item, String(event));
    const isInBurst = wasShown || (now < this.burstEnd && now < this.burstStart + maxBurstMs);
    if (isInBurst) this.burstEnd = now + burstGapMs;
    return isInBurst;
  }
}
