import type { Terminal } from "@xterm/xterm";
import { APIError, NotFoundError } from "#sdk/errors";
import type { ServerEvent } from "#sdk/events";
import { loginShell } from "#sdk/shell";
import type * as types from "#sdk/types";
import { api } from "../../api/client";
import { Follower } from "../../api/live";
import { Output } from "./output";

const maxPendingInput = 1 << 20;

/** Finds the shell that this tab had, so that a reload loses nothing, or else starts one. */
async function findOrStart(sandbox: string, terminal: Terminal): Promise<{ command: string; isNew: boolean }> {
  const item = `hearth.shell.${sandbox}`;
  const { commands } = await api.listCommands(sandbox);
  const earlier = commands.find((each) => each.id === sessionStorage.getItem(item) && each.exit_code === null);
  if (earlier) return { command: earlier.id, isNew: false };
  const { cols, rows } = terminal;
  const started = await api.runCommand(sandbox, { argv: loginShell, terminal: { cols, rows }, background: true });
  sessionStorage.setItem(item, started.id);
  return { command: started.id, isNew: true };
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

function explain(error: Error): string {
  if (error instanceof NotFoundError) return "the shell is gone";
  const isUndone = error instanceof APIError && ["interrupted", "invalid_request"].includes(error.code);
  return isUndone ? "the sandbox was rolled back or restarted, so what is shown here has been undone" : error.message;
}

interface Listener {
  ended(reason: string): void;
  warn(message: string): void;
}

/** Joins a terminal to a shell in the sandbox. Output flows while the returned follower runs. */
export async function connect(sandbox: string, terminal: Terminal, listener: Listener): Promise<Follower> {
  const { command, isNew } = await findOrStart(sandbox, terminal);
  const output = new Output(terminal, `hearth.shown.${sandbox}.${command}`);
  let hasAttached = !isNew;
  const input = new Input((text) => api.sendInput(sandbox, command, text), listener.warn);
  function resize(): void {
    const { cols, rows } = terminal;
    api.resizeTerminal(sandbox, command, { cols, rows }).catch(() => {}); // each new stream resizes again
  }
  terminal.onData((text) => output.isStaleAnswer(text) || void input.add(text));
  terminal.onResize(resize);

  async function receive({ id, name, data }: ServerEvent): Promise<boolean> {
    if (name === "start") {
      if (hasAttached) output.beginReplay();
      hasAttached = true;
      resize();
    }
    if (name === "exit") listener.ended(`the shell has exited with ${(data as types.Exit).exit_code}`);
    if (name === "stdout") {
      const bytes = Uint8Array.from(atob((data as { data: string }).data), (char) => char.charCodeAt(0));
      await output.write(Number(id), bytes);
    }
    return name === "exit";
  }

  return new Follower({
    open: (signal, lastID) => api.attachCommand(sandbox, command, { last_event_id: lastID, signal }),
    receive,
    fail: (error) => listener.ended(explain(error)),
  });
}
