import type { CanvasHTMLAttributes, TargetedKeyboardEvent, TargetedMouseEvent, VNode } from "preact";
import { useMemo, useState } from "preact/hooks";
import { ConflictError } from "#sdk/errors";
import type * as types from "#sdk/types";
import { api } from "../../api/client";
import { useData } from "../../api/data";
import { sentence } from "../../ui/format";
import { Empty, Loaded } from "../../ui/states";
import { notify } from "../../ui/toast";

const watchingMs = 500;
const controllingMs = 80;
const buttons = ["left", "middle", "right"];
const pixelsPerNotch = 100;
const maxNotches = 100;
const maxActions = 1000;
const silentKeys = ["Alt", "AltGraph", "CapsLock", "Control", "Dead", "Meta", "Process", "Shift", "Unidentified"];

/** Sends actions in order. Those that come while a call is under way share the next. */
function sender(id: string): (action: types.ScreenAction) => void {
  const waiting: types.ScreenAction[] = [];
  let isSending = false;
  return async (action) => {
    if (action.type === "move" && waiting.at(-1)?.type === "move") waiting.pop();
    waiting.push(action);
    if (isSending) return;
    isSending = true;
    while (waiting.length > 0) {
      const actions = waiting.splice(0, maxActions);
      await api.useScreen(id, { actions }).catch((error: Error) => notify(sentence(error.message), "bad"));
    }
    isSending = false;
  };
}

function clamp(value: number, least: number, most: number): number {
  return Math.max(least, Math.min(most, Math.round(value)));
}

function point(event: TargetedMouseEvent<HTMLCanvasElement>): { x: number; y: number } {
  const { width, height, clientWidth } = event.currentTarget;
  const scale = width / clientWidth;
  return { x: clamp(event.offsetX * scale, 0, width - 1), y: clamp(event.offsetY * scale, 0, height - 1) };
}

function notches(pixels: number): number {
  return Math.sign(pixels) * Math.min(maxNotches, Math.ceil(Math.abs(pixels) / pixelsPerNotch));
}

/** A Mac's Command key stands for Ctrl. */
function keyAction(event: KeyboardEvent): types.ScreenAction {
  const control = event.ctrlKey || event.metaKey;
  const isCharacter = [...event.key].length === 1;
  const isShortcut = (control || (event.altKey && /^\w$/.test(event.key))) && !event.getModifierState("AltGraph");
  if (isCharacter && !isShortcut) return { type: "type", text: event.key };
  const held = [control && "ctrl", event.altKey && "alt", event.shiftKey && "shift"].filter(Boolean);
  return { type: "key", key: [...held, event.key].join("+") };
}

function Picture({ id, image, inControl }: { id: string; image: ImageBitmap; inControl: boolean }): VNode {
  const send = useMemo(() => sender(id), [id]);

  function onKeyDown(event: TargetedKeyboardEvent<HTMLCanvasElement>): void {
    const leaves = event.shiftKey && event.key === "Tab";
    if (leaves || silentKeys.includes(event.key)) return;
    event.preventDefault();
    send(keyAction(event));
  }

  const handlers: CanvasHTMLAttributes<HTMLCanvasElement> = {
    tabIndex: 0,
    onKeyDown,
    onContextMenu: (event) => event.preventDefault(),
    onPointerMove: (event) => send({ type: "move", ...point(event) }),
    onPointerUp: (event) => send({ type: "up", button: buttons[event.button], ...point(event) }),
    onPointerDown(event) {
      event.currentTarget.setPointerCapture(event.pointerId); // so that a release outside the picture arrives too
      send({ type: "down", button: buttons[event.button], ...point(event) });
    },
    onWheel(event) {
      event.preventDefault();
      send({ type: "scroll", dx: notches(event.deltaX), dy: notches(event.deltaY), ...point(event) });
    },
  };
  return (
    <canvas
      class={inControl ? "desktop controlled" : "desktop"}
      role={inControl ? "application" : "img"}
      aria-label="The sandbox's screen"
      width={image.width}
      height={image.height}
      ref={(canvas) => canvas?.getContext("2d")?.drawImage(image, 0, 0)}
      {...(inControl ? handlers : {})}
    />
  );
}

async function loadPicture(id: string, signal: AbortSignal): Promise<ImageBitmap> {
  const parts = [];
  for await (const part of api.getScreen(id, { signal })) parts.push(part);
  return createImageBitmap(new Blob(parts, { type: "image/png" }));
}

export function Desktop({ id }: { id: string }): VNode {
  const [inControl, setInControl] = useState(false);
  const query = useData(["screen", id], (signal) => loadPicture(id, signal), inControl ? controllingMs : watchingMs);
  if (query.error instanceof ConflictError && query.error.code === "conflict") {
    return <Empty title="This sandbox has no screen">A sandbox of the template desktop has one.</Empty>;
  }
  return (
    <Loaded query={query}>
      {(image) => (
        <>
          <p class="banner">
            <button type="button" onClick={() => setInControl(!inControl)}>
              {inControl ? "Give control back" : "Take control"}
            </button>
            <span class="muted">
              {inControl
                ? "Your mouse and keys go to the sandbox, and its agent can still use them. Shift+Tab leaves it."
                : "You are watching."}
            </span>
          </p>
          <Picture id={id} image={image} inControl={inControl} />
        </>
      )}
    </Loaded>
  );
}
