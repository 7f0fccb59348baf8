/// <reference lib="esnext.disposable" />

/** A string goes to `/bin/sh -c`. A list is a program and its arguments. */
export type Command = string | readonly string[];

/** Tenure's text, such as `"10m"`, or a number of milliseconds. */
export type Duration = string | number;

/** How a workload is held. A session's are the defaults of its calls. Each is the flag of the same name. */
export interface Options {
  cwd?: string;
  /** Adds to this process's variables. `undefined` takes one away. */
  env?: { readonly [name: string]: string | undefined };
  grace?: Duration;
  /** Text such as `"512M"`, or a number of bytes. */
  memory?: string | number;
  pids?: number | "none";
  cpus?: number | "none";
  slice?: string;
  bestEffort?: boolean;
  fence?: boolean;
  privatePorts?: boolean;
  sharePorts?: readonly number[];
  image?: string;
  pull?: boolean;
  mounts?: readonly string[];
  publish?: readonly string[];
  network?: string;
  user?: string;
  workdir?: string;
  backend?: string;
  context?: string;
  namespace?: string;
  podTemplate?: string;
  startTimeout?: Duration;
  initImage?: string;
}

export interface TaskDefaults extends Options {
  timeout?: Duration;
  /** How many bytes of output are kept, half from the start and half from the end. The default is 1 MiB. */
  maxOutput?: number;
  /** What becomes of the processes that a command leaves: ended at once (the default), or with the session. */
  background?: "kill" | "keep";
}

export interface SessionOptions extends TaskDefaults {
  /** The default is `TENURE_EXECUTABLE`, else the one that npm installed, else `tenure` on `PATH`. */
  executable?: string;
}

export interface RunOptions extends TaskDefaults {
  name?: string;
  labels?: { readonly [key: string]: string };
  /** The command's stdin, which is otherwise empty. */
  input?: string | Uint8Array;
  /** Gets all of the output as it comes. If it returns a promise, reading waits for that. */
  onOutput?: (text: string) => unknown;
  /** Stops the whole tree. The call rejects with the signal's reason once that is gone. */
  signal?: AbortSignal;
}

export interface ServeOptions extends Options {
  labels?: { readonly [key: string]: string };
  ttl?: Duration;
  port?: number;
  strictPort?: boolean;
  url?: string;
  ready?: string;
  readyTimeout?: Duration;
  health?: string;
  restart?: "never" | "on-failure" | "always";
  sources?: readonly string[];
  reloads?: boolean;
  watch?: boolean;
  /** Ends a start that is under way. */
  signal?: AbortSignal;
}

export interface BoundOptions {
  /** Names the block for `report`, where a later block of that name takes its place. */
  name?: string;
  /** Restarts whatever may be stale, and rejects a block during which sources change. */
  fresh?: boolean;
}

export type Outcome =
  | "running"
  | "succeeded"
  | "failed"
  | "timed_out"
  | "interrupted"
  | "stopped"
  | "expired"
  | "out_of_memory"
  | "not_started"
  | "unknown";

export interface RecordedProcess {
  pid: number;
  start: string;
  command: string;
}

/** A record, as Tenure wrote it. The manual and `record.schema.json` describe these fields and the others. */
export interface TenureRecord {
  id: string;
  session: string;
  kind: "task" | "service" | "unknown";
  name: string | null;
  labels: { [key: string]: string };
  command: string[];
  cwd: string | null;
  started: string;
  ended: string | null;
  outcome: Outcome;
  exit: { code: number | null; signal: string | null } | null;
  tenure_exit: number | null;
  reason: string | null;
  cleanup: {
    state: "clean" | "survivors" | "unknown";
    ended: RecordedProcess[];
    ended_count: number;
    survivors: RecordedProcess[];
  } | null;
  retained: { id: string; name: string | null; session: string; generation: number; expires: string | null }[];
  lease: { generation: number; port: number | null; url: string | null; marker: string; expires: string | null } | null;
  containment: { backend: string; fence: boolean; private_ports?: boolean; [field: string]: unknown };
  usage: { wall_seconds: number | null; cpu_seconds: number | null; peak_memory_bytes: number | null };
  attribution?: {
    name: string;
    session: string;
    generation: number;
    verdict: "accepted" | "rejected" | "unknown";
    reason: string | null;
    fresh?: boolean | null;
  }[];
  [field: string]: unknown;
}

export interface Result {
  /** The command succeeded, and its cleanup is proven. */
  readonly ok: boolean;
  /** Tenure's exit status: the command's own, 124 for a timeout, or 128 plus the number of a signal. */
  readonly exitCode: number;
  readonly outcome: Outcome;
  /** Stdout and stderr, in the order in which they were written. */
  readonly output: string;
  /** The middle of the output was left out. */
  readonly truncated: boolean;
  readonly record: TenureRecord;
}

export interface Job extends AsyncDisposable {
  readonly id: string;
  /** The output since the last `read`, within `maxOutput`. It does not wait. */
  read(): string;
  wait(): Promise<Result>;
  /** Gives null if the job has not ended by then, and leaves it running. */
  wait(timeout: Duration | undefined): Promise<Result | null>;
  /** Resolves once the whole tree is gone. A job that has ended is left as it is, with anything that it has kept. */
  stop(): Promise<Result>;
}

export interface Service extends AsyncDisposable {
  readonly id: string;
  readonly name: string;
  /** Reading it throws a `FailedError` if the service has no address that this process can reach. */
  readonly url: string;
  /** As of the last `serve`, `restart`, `bound` or `stop`. */
  readonly record: TenureRecord;
  /** Gives what the block returns, and throws unless one generation of the service has served throughout. */
  bound<T>(block: () => T | PromiseLike<T>, options?: BoundOptions): Promise<T>;
  /** Runs a task where the service runs. */
  exec(command: Command, options?: RunOptions): Promise<Result>;
  /** Copies a file of this machine to where the service runs. */
  upload(source: string, target: string): Promise<void>;
  /** Copies a file from where the service runs. `target` is replaced whole, or not at all. */
  download(source: string, target: string): Promise<void>;
  logs(options?: { tail?: number }): Promise<string>;
  restart(): Promise<void>;
  stop(): Promise<TenureRecord>;
}

export interface Report {
  session: string;
  verdict: "pass" | "fail" | "unknown";
  gaps: string[];
  failed: TenureRecord[];
  unknown: TenureRecord[];
  running: TenureRecord[];
  retained: TenureRecord[];
  [field: string]: unknown;
}

export interface Session extends AsyncDisposable {
  /** What `--session` takes. */
  readonly name: string;
  run(command: Command, options?: RunOptions): Promise<Result>;
  start(command: Command, options?: RunOptions): Promise<Job>;
  serve(name: string, command: Command, options?: ServeOptions): Promise<Service>;
  /** Starts these entries of `tenure.toml`, or all of them, and gives the services by name. */
  up(...names: string[]): Promise<{ [name: string]: Service }>;
  report(): Promise<Report>;
  /** Ends everything in the session, and throws unless it is proven gone. */
  end(): Promise<void>;
}

/** Starts a session, which lasts until `end` or until this process dies. The title is any text. */
export function session(title?: string, options?: SessionOptions): Promise<Session>;

export class TenureError extends Error {
  constructor(message: string, details?: { record?: TenureRecord; cause?: unknown });
  readonly kind: "failed" | "unknown" | "denied" | "usage" | "system";
  /** The record of the workload that this is about, if there is one. */
  readonly record: TenureRecord | null;
}
/** What was asked for did not work or was not found, a result was rejected, or processes have survived. */
export class FailedError extends TenureError {}
/** The evidence is missing. */
export class UnknownError extends TenureError {}
/** It is not the caller's, or the session has ended. */
export class DeniedError extends TenureError {}
/** An option or a file is wrong. */
export class UsageError extends TenureError {}
/** Tenure itself failed. */
export class InternalError extends TenureError {}
export class ExecutableNotFoundError extends TenureError {}
export class ExecutableTooOldError extends TenureError {}
/** The library does not work on this platform. */
export class UnsupportedError extends TenureError {}
