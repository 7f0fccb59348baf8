// Copying a file to or from where a service runs. Its bytes pass neither through memory nor as text.

import { randomUUID } from "node:crypto";
import { open, rename, rm, stat } from "node:fs/promises";
import { FailedError, UnknownError, UsageError } from "./errors.mjs";

/** @import { Result } from "./types.mjs" */
/** @typedef {(command: string[], files: import("./task.mjs").Files) => Promise<Result>} Run */

/** The target may be the source itself, so it is replaced only by a whole copy. */
const RECEIVE = `draft=$0.$$.part; trap 'rm -f -- "$draft"' EXIT; trap 'exit 143' TERM
if [ -d "$0" ]; then echo "$0 is a folder" >&2; exit 1; fi
cat >"$draft" && [ $(wc -c <"$draft") -eq "$1" ] && mv -f -- "$draft" "$0"`;

/**
 * @param {Result} result
 * @param {string} what
 */
function requireCopied({ ok, output, outcome, record }, what) {
  if (ok) return;
  const Class = outcome === "unknown" ? UnknownError : FailedError;
  throw new Class(`cannot ${what}: ${output.trim() || (record.reason ?? outcome)}`, { record });
}

/**
 * @param {string} what
 * @returns {(cause: Error) => never}
 */
const refuse = (what) => (cause) => {
  throw new UsageError(`cannot ${what}: ${cause.message}`, { cause });
};

/**
 * @param {Run} run
 * @param {string} source
 * @param {string} target
 */
export async function upload(run, source, target) {
  const what = `upload ${source}`;
  if (!(await stat(source).catch(refuse(what))).isFile()) throw new UsageError(`cannot ${what}: it is no file`);
  const file = await open(source).catch(refuse(what));
  try {
    requireCopied(await run(["sh", "-c", RECEIVE, target, String((await file.stat()).size)], { stdin: file.fd }), what);
  } finally {
    await file.close();
  }
}

/**
 * The target is replaced whole, or not at all.
 * @param {Run} run
 * @param {string} source
 * @param {string} target
 */
export async function download(run, source, target) {
  const draft = `${target}.${randomUUID().slice(0, 8)}.part`;
  const file = await open(draft, "wx").catch(refuse(`write ${target}`));
  try {
    requireCopied(await run(["cat", "--", source], { stdout: file.fd }), `download ${source}`);
    await rename(draft, target).catch(refuse(`write ${target}`));
  } finally {
    await file.close();
    await rm(draft, { force: true });
  }
}
