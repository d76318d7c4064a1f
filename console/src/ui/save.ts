const linkLifeMs = 60_000;

/** Has the browser save a file. A blob has the console's origin, and with this type it is never rendered. */
export function save(name: string, chunks: Uint8Array<ArrayBuffer>[]): void {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(chunks, { type: "application/octet-stream" }));
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), linkLifeMs);
}
