import { signal } from "@preact/signals";
import { type ComponentChildren, Fragment, type VNode } from "preact";
import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { useLocation, useSearch } from "wouter-preact";
import { isTransient } from "#sdk/request";
import { change } from "../api/data";
import { randomID } from "../api/session";
import { Field, inOwnWords } from "./fields";
import { sentence } from "./format";
import { notify } from "./toast";
import { Values } from "./values";

// The key is new for each dialog, so that one which follows another shares no state with it.
const shown = signal<{ key: symbol; dialog: VNode } | undefined>(undefined);

export function show(dialog: VNode): void {
  shown.value = { key: Symbol(), dialog };
}

export function Dialogs(): VNode {
  // A dialog belongs to the view that opened it, and must not act once another is shown.
  const [path] = useLocation();
  const search = useSearch();
  useLayoutEffect(() => {
    shown.value = undefined;
  }, [path, search]);
  return <Fragment key={shown.value?.key}>{shown.value?.dialog}</Fragment>;
}

interface DialogProps {
  title: string;
  /** The button that submits. A dialog without one only shows something. */
  action?: string;
  danger?: boolean;
  /** The dialog stays open, with what was typed, if this fails. */
  submit?: (values: Values) => Promise<unknown>;
  /** What to say once it has worked. */
  done?: string;
  children: ComponentChildren;
}

export function Dialog({ title, action, danger, submit, done, children }: DialogProps): VNode {
  const element = useRef<HTMLDialogElement>(null);
  const titleID = useId();
  const attempt = useRef<{ typed: string; id: string } | undefined>(undefined);
  const [own] = useState(shown.peek());
  const [busy, setBusy] = useState(false);
  const [failure, setFailure] = useState("");
  useLayoutEffect(() => element.current?.showModal(), []);

  async function send(form: HTMLFormElement): Promise<void> {
    if (busy || !submit) return;
    setBusy(true);
    setFailure("");
    const typed = JSON.stringify([...new FormData(form)]);
    if (typed !== attempt.current?.typed) attempt.current = { typed, id: randomID() };
    const values = new Values(form, attempt.current.id);
    try {
      await change(() => submit(values));
      if (done) notify(done);
      element.current?.close();
    } catch (error) {
      if (!isTransient(error)) attempt.current = undefined; // it has made nothing, and the cause may be mended
      const message = sentence(inOwnWords((error as Error).message, form));
      setFailure(message);
      if (!element.current?.open) notify(message, "bad");
    }
    setBusy(false);
  }

  function forget(): void {
    if (shown.peek() === own) shown.value = undefined;
  }

  return (
    <dialog ref={element} aria-labelledby={titleID} onClose={forget}>
      <form
        onSubmit={(event) => {
          event.preventDefault();
          void send(event.currentTarget);
        }}
      >
        <h2 id={titleID}>{title}</h2>
        {children}
        {failure && (
          <p class="banner bad" role="alert">
            {failure}
          </p>
        )}
        <div class="actions">
          <button type="button" onClick={() => element.current?.close()}>
            {action && !busy ? "Cancel" : "Close"}
          </button>
          {action && (
            <button type="submit" class={danger ? "danger" : "primary"} aria-busy={busy}>
              {action}
            </button>
          )}
        </div>
      </form>
    </dialog>
  );
}

/** Copies the text of its form's field. The newer interface for that needs HTTPS. */
export function CopyButton(): VNode {
  const [copied, setCopied] = useState(false);
  function copy(form: HTMLFormElement | null): void {
    form?.querySelector("input")?.select();
    setCopied(document.execCommand("copy"));
  }
  return (
    <p>
      <button type="button" onClick={(event) => copy(event.currentTarget.form)}>
        {copied ? "Copied" : "Copy"}
      </button>
    </p>
  );
}

/** Shows a key or a secret that the API gives out only once. */
export function showOnce(label: string, value: string): void {
  show(
    <Dialog title="Copy this now">
      <Field label={label} name="value" initial={value} hint="It will not be shown again." readOnly />
      <CopyButton />
    </Dialog>,
  );
}
