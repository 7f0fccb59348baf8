export { session } from "./session.mjs";
export {
  DeniedError,
  ExecutableNotFoundError,
  ExecutableTooOldError,
  FailedError,
  InternalError,
  TenureError,
  UnknownError,
  UnsupportedError,
  UsageError,
} from "./errors.mjs";

// Node has this symbol from 20.4 on. Compilers that rewrite `await using` look for it here.
if (!Symbol.asyncDispose) {
  Object.defineProperty(Symbol, "asyncDispose", { value: Symbol.for("Symbol.asyncDispose") });
}
