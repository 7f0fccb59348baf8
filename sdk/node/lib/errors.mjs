// The library's errors, and the checks of a record that throw them.

/** @import * as Api from "./types.mjs" */
/** @typedef {Api.TenureError["kind"]} Kind */

export class TenureError extends Error {
  /** @type {Kind} */
  kind = "system";

  /**
   * @param {string} message
   * @param {{ record?: Api.TenureRecord, cause?: unknown }} details
   */
  constructor(message, details = {}) {
    super(message, "cause" in details ? { cause: details.cause } : {});
    this.name = new.target.name;
    /** @type {Api.TenureRecord | null} */
    this.record = details.record ?? null;
  }
}

export class FailedError extends TenureError {
  /** @type {Kind} */
  kind = "failed";
}

export class UnknownError extends TenureError {
  /** @type {Kind} */
  kind = "unknown";
}

export class DeniedError extends TenureError {
  /** @type {Kind} */
  kind = "denied";
}

export class UsageError extends TenureError {
  /** @type {Kind} */
  kind = "usage";
}

export class InternalError extends TenureError {}
export class ExecutableNotFoundError extends TenureError {}
export class ExecutableTooOldError extends TenureError {}
export class UnsupportedError extends TenureError {}

const BY_KIND = new Map([
  ["failed", FailedError],
  ["denied", DeniedError],
  ["usage", UsageError],
  ["system", InternalError],
]);

/** @param {{ kind: string, message: string }} error As Tenure prints it. */
export function errorFrom(error) {
  const Class = BY_KIND.get(error.kind) ?? UnknownError;
  return new Class(error.message);
}

/**
 * @param {Api.TenureRecord} record
 * @param {string} what
 */
export function requireClean(record, what) {
  if (record.cleanup?.state === "clean") return;
  let message = `the cleanup of ${what} is not proven`;
  if (record.reason) message += `: ${record.reason}`;
  for (const survivor of record.cleanup?.survivors ?? []) {
    message += `\n  still running: ${survivor.command} (pid ${survivor.pid})`;
  }
  const Class = record.cleanup?.state === "survivors" ? FailedError : UnknownError;
  throw new Class(message, { record });
}

/** @param {Api.TenureRecord} record The record of a `with`. */
export function requireAccepted(record) {
  const reasons = [];
  for (const { name, generation, verdict, reason } of record.attribution ?? []) {
    if (verdict !== "accepted") {
      reasons.push(`the result against ${name} (generation ${generation}) is ${verdict}: ${reason}`);
    }
  }
  // A watch that was cut short has accepted only the start of the block.
  if (reasons.length === 0 && (!record.attribution?.length || record.outcome !== "succeeded")) {
    reasons.push(`the services were not watched to the end: ${record.reason ?? record.outcome}`);
  }
  if (reasons.length === 0) return;
  const Class = record.attribution?.some(({ verdict }) => verdict === "rejected") ? FailedError : UnknownError;
  throw new Class(reasons.join("\n"), { record });
}
