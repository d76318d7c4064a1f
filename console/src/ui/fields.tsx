import type { ComponentChildren, InputHTMLAttributes, VNode } from "preact";
import { useId } from "preact/hooks";
import { count } from "./format";

interface Labelled {
  label: string;
  name: string;
  hint?: string;
}

function Label({
  id,
  label,
  hint,
  children,
}: Omit<Labelled, "name"> & { id: string; children: ComponentChildren }): VNode {
  return (
    <div class="field">
      <label for={id}>{label}</label>
      {children}
      {hint && <small id={`${id}-hint`}>{hint}</small>}
    </div>
  );
}

type FieldProps = Labelled &
  Pick<InputHTMLAttributes, "type" | "required" | "placeholder" | "min" | "max" | "step" | "readOnly"> & {
    initial?: string | number | null;
    suggestions?: string[];
    /** What the API's errors call the field. */
    api?: string;
    /** How many of the API's units make one of the field's. */
    scale?: number;
  };

/** Rewrites an error about one of a form's fields with the field's label, and in its unit. */
export function inOwnWords(message: string, form: HTMLFormElement): string {
  for (const input of form.querySelectorAll<HTMLInputElement>("input[data-api]")) {
    const name = new RegExp(`\\b(?:limits\\.)?(?:${input.dataset.api})\\b`);
    const found = name.exec(message);
    if (!found) continue;
    const rest = message.slice(found.index + found[0].length);
    const scaled = rest.replace(/\b\d+(\.\d+)?\b/g, (number) => count(Number(number) / Number(input.dataset.scale), 2));
    return `${message.slice(0, found.index)}"${input.labels?.[0].textContent}"${scaled}`;
  }
  return message.replace(
    "since it was read; read it again",
    "since this dialog was opened. Close it, and open it again",
  );
}

export function Field({ label, hint, initial, suggestions, api, scale = 1, ...input }: FieldProps): VNode {
  const id = useId();
  const text = String(initial ?? "");
  return (
    <Label id={id} label={label} hint={hint}>
      <input
        {...(input as InputHTMLAttributes)}
        key={text}
        data-api={api}
        data-scale={scale}
        id={id}
        defaultValue={text}
        list={suggestions && `${id}-list`}
        aria-describedby={hint && `${id}-hint`}
        autocomplete="off"
        autocapitalize="off"
        spellcheck={false}
      />
      {suggestions && (
        <datalist id={`${id}-list`}>
          {suggestions.map((value) => (
            <option key={value} value={value} />
          ))}
        </datalist>
      )}
    </Label>
  );
}

export function TextArea({
  label,
  name,
  hint,
  rows = 2,
  initial,
}: Labelled & { rows?: number; initial?: string }): VNode {
  const id = useId();
  return (
    <Label id={id} label={label} hint={hint}>
      <textarea
        id={id}
        name={name}
        rows={rows}
        defaultValue={initial}
        aria-describedby={hint && `${id}-hint`}
        spellcheck={false}
      />
    </Label>
  );
}

/** The empty option stands for any value. */
export function Select({ label, name, options, initial }: Labelled & { options: string[]; initial?: string }): VNode {
  const id = useId();
  return (
    <Label id={id} label={label}>
      <select id={id} name={name}>
        {options.map((value) => (
          <option key={value} value={value} selected={value === (initial ?? options[0])}>
            {value || "any"}
          </option>
        ))}
      </select>
    </Label>
  );
}

export function Checkbox({ label, name, initial }: Labelled & { initial?: boolean | null }): VNode {
  return (
    <label class="checkbox">
      <input type="checkbox" name={name} defaultChecked={initial ?? false} />
      {label}
    </label>
  );
}

export function Row({ children }: { children: ComponentChildren }): VNode {
  return <div class="fields">{children}</div>;
}
