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
