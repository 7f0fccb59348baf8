// Finds the `tenure` executable.

import { accessSync, constants, statSync } from "node:fs";
import { createRequire } from "node:module";
import { delimiter, resolve } from "node:path";
import { ExecutableNotFoundError } from "./errors.mjs";

/** @param {string} path */
function canRun(path) {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}

/** This is the platform package's own file, so it is there whether or not install scripts have run. */
function installed() {
  try {
    return createRequire(import.meta.url).resolve(`tenure-${process.platform}-${process.arch}/bin/tenure`);
  } catch {
    return undefined;
  }
}

/**
 * Gives an absolute path, so that a command's own `PATH` and folder can't lead to another executable.
 * @param {string | undefined} chosen
 */
export function findExecutable(chosen) {
  const name = chosen || process.env.TENURE_EXECUTABLE || installed() || "tenure";
  const folders = name.includes("/") ? ["."] : (process.env.PATH ?? "").split(delimiter).filter(Boolean);
  for (const folder of folders) {
    const path = resolve(folder, name);
    if (canRun(path)) return path;
  }
  const problem = name.includes("/") ? "is missing or can't be run" : "is not on PATH";
  const fix = "install tenure with its optional dependencies, or set TENURE_EXECUTABLE to the executable's path";
  throw new ExecutableNotFoundError(`${name} ${problem}: ${fix}`);
}
