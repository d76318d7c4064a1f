// A listing's filters and its place are in the URL, so that they survive a reload and can be shared.
import type { ComponentChildren, VNode } from "preact";
import { useEffect } from "preact/hooks";
import { useSearchParams } from "wouter-preact";

export const pageSize = 50;

/** Returns the URL's parameters. One that is absent is undefined. */
export function useSearch(): Record<string, string | undefined> {
  const [search] = useSearchParams();
  return Object.fromEntries(search);
}

export function Filters({ children }: { children: ComponentChildren }): VNode {
  const [search, setSearch] = useSearchParams();
  function apply(form: HTMLFormElement): void {
    const typed = [...new FormData(form)].map(([name, value]) => [name, String(value).trim()]);
    setSearch(new URLSearchParams(typed.filter(([, value]) => value)));
  }
  return (
    <form
      class="filters"
      onSubmit={(event) => {
        event.preventDefault();
        apply(event.currentTarget);
      }}
      onChange={(event) => event.target instanceof HTMLSelectElement && apply(event.currentTarget)}
    >
      {children}
      <button type="submit">Filter</button>
      {search.size > 0 && (
        <button type="button" class="quiet" onClick={() => setSearch({})}>
          Clear
        </button>
      )}
    </form>
  );
}

/** A cursor leads only forwards, so the way back is kept in the browser's history entry. An emptied page is left. */
export function Pager({ next, rows }: { next?: string; rows: unknown[] }): VNode | null {
  const [search, setSearch] = useSearchParams();
  const cursor = search.get("cursor") ?? "";
  const earlier: string[] = history.state?.earlier ?? [];
  const isEmptied = Boolean(cursor) && rows.length === 0;
  useEffect(() => {
    if (isEmptied) go(earlier.at(-1), earlier.slice(0, -1), true);
  }, [isEmptied, cursor]);
  if (!cursor && !next) return null;
  function go(to: string | undefined, trail: string[], replace = false): void {
    const changed = new URLSearchParams(search);
    changed.delete("cursor");
    if (to) changed.set("cursor", to);
    setSearch(changed, { state: { earlier: trail }, replace });
    scrollTo(0, 0);
  }
  return (
    <nav class="pager" aria-label="Pages">
      <button type="button" disabled={!cursor} onClick={() => go("", [])}>
        First
      </button>
      <button type="button" disabled={earlier.length === 0} onClick={() => go(earlier.at(-1), earlier.slice(0, -1))}>
        Previous
      </button>
      <button type="button" disabled={!next} onClick={() => go(next, [...earlier, cursor])}>
        Next
      </button>
    </nav>
  );
}
