export { type BuildOptions, Client, type ClientOptions } from "./client.js";
export { Command, type Output, type Result, type WaitOptions } from "./command.js";
export * from "./errors.js";
export type { ServerEvent } from "./events.js";
export type { Files } from "./files.js";
export { Project, type ProjectOptions } from "./project.js";
export type { CallOptions, Content } from "./request.js";
export { type Batch, type CommandOptions, type RunOptions, Sandbox } from "./sandbox.js";
export type * as types from "./types.js";
