import type { Terminal } from "@xterm/xterm";
import { NotFoundError } from "#sdk/errors";
import type { ServerEvent } from "#sdk/events";
import { loginShell } from "#sdk/shell";
import type * as types from "#sdk/types";
import { api } from "../../api/client";
import { Follower } from "../../api/live";

const maxPendingInput = 1 << 20;

/** Finds the shell that this tab had, so that a reload loses nothing, or else starts one. */
async function findOrStart(sandbox: string, terminal: Terminal): Promise<string> {
  const item = `hearth.shell.${sandbox}`;
  const { commands } = await api.listCommands(sandbox);
  const earlier = commands.find((each) => each.id === sessionStorage.getItem(item) && each.exit_code === null);
  if (earlier) return earlier.id;
  const { cols, rows } = terminal;
  const started = await api.runCommand(sandbox, { argv: loginShell, terminal: { cols, rows }, background: true });
  sessionStorage.setItem(item, started.id);
  return started.id;
}

/** Sends keys one request at a time, which keeps them in order. */
class Input {
  private pending = "";
  private sending = false;

  constructor(
    private readonly send: (text: string) => Promise<void>,
    private readonly warn: (message: string) => void,
  ) {}

  async add(text: string): Promise<void> {
    if (this.pending.length + text.length > maxPendingInput) {
      this.warn("the terminal takes at most 1 MiB at once; upload a file instead");
      return;
    }
    this.pending += text;
    if (this.sending) return;
    this.sending = true;
    try {
      while (this.pending) {
        const batch = this.pending;
        this.pending = "";
        await this.send(batch);
      }
    } catch (error) {
      this.pending = ""; // the rest of a line must not run without its start
      this.warn(`what you typed may not have arrived: ${(error as Error).message}`);
    }
    this.sending = false;
  }
}

interface Listener {
  ended(reason: string): void;
  warn(message: string): void;
}

/** Joins a terminal to a shell in the sandbox. Output flows while the returned follower runs. */
export async function connect(sandbox: string, terminal: Terminal, listener: Listener): Promise<Follower> {
  const command = await findOrStart(sandbox, terminal);
  const input = new Input((text) => api.sendInput(sandbox, command, text), listener.warn);
  function resize(): void {
    const { cols, rows } = terminal;
    api.resizeTerminal(sandbox, command, { cols, rows }).catch(() => {}); // each new stream resizes again
  }
  terminal.onData((text) => void input.add(text));
  terminal.onResize(resize);

  async function receive({ name, data }: ServerEvent): Promise<boolean> {
    if (name === "start") resize();
    if (name === "exit") listener.ended(`the shell has exited with ${(data as types.Exit).exit_code}`);
    if (name === "stdout") {
      const output = Uint8Array.from(atob((data as { data: string }).data), (char) => char.charCodeAt(0));
      // Waiting here slows a flood at its source.
      await new Promise<void>((written) => terminal.write(output, written));
    }
    return name === "exit";
  }

  return new Follower({
    open: (signal, lastID) => api.attachCommand(sandbox, command, { last_event_id: lastID, signal }),
    receive,
    fail: (error) => listener.ended(error instanceof NotFoundError ? "the shell is gone" : error.message),
  });
}
