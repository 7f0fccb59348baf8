export interface StackOptions {
  /** The services of `tenure.toml` to start and bind, with what they need. The first gives `baseURL`. */
  services?: readonly string[];
  /** Use pinned URLs, each of which must carry a request during the run. */
  pinned?: boolean;
  /** Restart whatever may be stale, and reject a run during which sources change. */
  fresh?: boolean;
}

/** Gives a Playwright config that starts the stack of `tenure.toml` and binds the whole run to it. */
export function withTenure<Config extends object>(config: Config, options?: StackOptions): Config;
