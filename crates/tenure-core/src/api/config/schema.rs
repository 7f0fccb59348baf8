//! The types that `docs/tenure.schema.json` is generated from.
//!
//! No file is read into them, because serde could not name the line of a mistake or suggest a key. The tests in
//! `tests.rs` hold their keys and types to the parser.
#![allow(dead_code)]

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema};

use super::project::MAX_SERVICES;
use crate::model::spec::MAX_ATTEMPTS;

#[test]
fn the_schema_file_is_current() {
    crate::schema_file::assert_current::<Project>("tenure.schema.json");
}

/// A field that is an `Option` would allow null, which TOML does not have.
fn all_keys_are_optional(schema: &mut Schema) {
    schema.remove("required");
}

#[derive(JsonSchema)]
#[schemars(inline, extend("type" = ["string", "number"]))]
struct TextOrNumber;

#[derive(JsonSchema)]
#[schemars(inline, extend("type" = ["string", "integer"]))]
struct TextOrInteger;

#[derive(JsonSchema)]
#[schemars(inline, extend("type" = ["string", "number", "boolean"]))]
struct Scalar;

#[derive(JsonSchema)]
#[schemars(inline, extend("type" = ["string", "array"], "items" = {"type": "string"}))]
struct TextOrList;

#[derive(JsonSchema)]
#[schemars(inline, extend("type" = ["string", "object", "array"]))]
#[serde(untagged)]
enum EnvFiles {
    One(EnvFile),
    Several(Vec<EnvFile>),
}

#[derive(JsonSchema)]
#[schemars(rename = "env_file", deny_unknown_fields, extend("type" = ["string", "object"], "required" = ["path"]))]
struct EnvFile {
    /// Relative to this file. {main} is the repository's main worktree.
    path: String,
    /// With false, the file may be missing.
    required: bool,
}

/// A project's defaults and services, for Tenure.
#[derive(JsonSchema)]
#[schemars(title = "tenure.toml", deny_unknown_fields, transform = all_keys_are_optional)]
struct Project {
    /// Whether each session has a stack of its own, or a person and their agents share one in each worktree.
    #[schemars(extend("enum" = ["session", "worktree"]))]
    scope: String,
    /// Variables for every entry, and for `with`, `exec` and `env`. References are filled in.
    env: BTreeMap<String, Scalar>,
    /// Files of NAME=VALUE lines, for every entry, and for `with`, `exec` and `env`.
    #[schemars(example = &".env")]
    env_file: EnvFiles,
    defaults: Defaults,
    audit: Audit,
    /// What `tenure up` starts.
    #[schemars(extend("maxProperties" = MAX_SERVICES))]
    #[schemars(extend("propertyNames" = {"pattern": "^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"}))]
    services: BTreeMap<String, Service>,
}

/// What `tenure audit` should know.
#[derive(JsonSchema)]
#[schemars(rename = "audit", deny_unknown_fields, transform = all_keys_are_optional)]
struct Audit {
    /// More programs that are agents.
    agents: TextOrList,
    /// More programs that belong outside the killable slices.
    guards: TextOrList,
    /// Findings that are meant as they are.
    accept: Vec<Acceptance>,
}

#[derive(JsonSchema)]
#[schemars(rename = "acceptance", deny_unknown_fields, extend("required" = ["subject", "reason"]))]
struct Acceptance {
    /// Only findings of this kind.
    kind: String,
    /// The finding's subject; * stands for any text.
    subject: String,
    /// Why it is accepted.
    reason: String,
}

/// Options for every workload, unless a flag or a TENURE_DEFAULT_ variable gives them.
#[derive(JsonSchema)]
#[schemars(rename = "defaults", deny_unknown_fields, transform = all_keys_are_optional)]
struct Defaults {
    /// End each attempt after this long; 0 is never. In [defaults] it is for tasks and steps only.
    #[schemars(example = &"10m")]
    timeout: TextOrNumber,
    /// The time between asking processes to stop and killing them.
    #[schemars(example = &"10s")]
    grace: TextOrNumber,
    /// What holds the processes.
    #[schemars(example = &"auto")]
    backend: String,
    /// Have the kernel refuse signals from the command's tree to anything outside it.
    fence: bool,
    /// Programs to lease instead of ending: PROGRAM, PROGRAM=TTL, @daemons or none.
    #[schemars(example = &"@daemons")]
    keep: TextOrList,
    /// The systemd slice to run in, or none.
    #[schemars(example = &"agent")]
    slice: String,
    /// A cap on memory and swap together, or none.
    #[schemars(range(min = 1_048_576), example = &"2G")]
    memory: TextOrInteger,
    /// A cap on processes and threads together, or none.
    #[schemars(range(min = 1), example = &"none")]
    pids: TextOrInteger,
    /// A cap on CPU time, as a number of busy CPUs, or none.
    #[schemars(range(min = 0.01), example = &"none")]
    cpus: TextOrNumber,
    /// Run even where the kernel can't enforce what was asked, and record that.
    best_effort: bool,
    /// End a service after this long, or with none only when its session ends.
    #[schemars(example = &"8h")]
    ttl: TextOrNumber,
    /// On Linux, run in the worktree's own network, where every port is free.
    private_ports: bool,
    /// The ports of the host that the private network lets through.
    #[schemars(inner(range(min = 1, max = 65_535)), example = 11_434)]
    #[schemars(extend("type" = ["integer", "array"], "minimum" = 1, "maximum" = 65_535))]
    share_ports: Vec<u16>,
}

/// A service, or a one-shot step.
#[derive(JsonSchema)]
#[schemars(rename = "service", deny_unknown_fields, transform = all_keys_are_optional)]
#[schemars(extend("oneOf" = [{"required": ["command"]}, {"required": ["compose"]}]))]
struct Service {
    /// A string goes to the shell, an array does not. {port} and references such as {NAME.url} are filled in.
    #[schemars(length(min = 1), example = &"npm run dev", extend("type" = ["string", "array"]))]
    command: Vec<TextOrNumber>,
    /// In place of a command: a service of the Compose file in its folder.
    #[schemars(example = &"db")]
    compose: String,
    /// A step that must succeed, not a service that runs on.
    oneshot: bool,
    /// What must be ready, or have succeeded, first.
    #[schemars(example = &"db")]
    needs: TextOrList,
    /// The folder to start in, relative to this file.
    #[schemars(example = &"api")]
    cwd: String,
    /// Variables to set. References are filled in.
    env: BTreeMap<String, Scalar>,
    /// Files of NAME=VALUE lines, relative to this file.
    #[schemars(example = &".env")]
    env_file: EnvFiles,
    /// How to tell that it is ready: tcp, http:PATH, log:REGEX, cmd:LINE or none.
    #[schemars(example = &"http:/health")]
    ready: String,
    /// Fail if it is not ready after this long; 0 is never.
    #[schemars(example = &"2m")]
    ready_timeout: TextOrNumber,
    /// A test that it must keep passing, every 5s: tcp, http:PATH, cmd:LINE or none.
    #[schemars(example = &"http:/health")]
    health: String,
    /// Offer this port if it is free.
    #[schemars(range(min = 1))]
    port: u16,
    /// Fail instead of taking another port.
    strict_port: bool,
    /// The URL to give out. Its host is localhost or a loopback address, and its port is {port}.
    #[schemars(example = &"http://localhost:{port}")]
    url: String,
    /// When to start it again after it has ended.
    #[schemars(example = &"on-failure")]
    restart: Restart,
    /// Globs of the files that it is made from, relative to this file. A change restarts it.
    #[schemars(example = &"src/**")]
    sources: TextOrList,
    /// Restart it as soon as its sources change.
    watch: bool,
    /// It follows its own files, so a change of them does not restart it.
    reloads: bool,
    /// The signal that asks it to stop.
    #[schemars(example = &"INT")]
    signal: TextOrInteger,
    /// Run a failing command up to this many times in all.
    #[schemars(range(min = 1, max = MAX_ATTEMPTS))]
    attempts: u32,
    /// Wait in line until fewer than N workloads hold this slot: NAME or NAME=N.
    #[schemars(example = &"build=2")]
    slot: String,
    /// The pause between attempts.
    #[schemars(example = &"1s")]
    backoff: TextOrNumber,
    #[schemars(flatten)]
    defaults: Defaults,
}

#[derive(JsonSchema)]
#[schemars(inline, rename_all = "kebab-case")]
enum Restart {
    Never,
    OnFailure,
    Always,
}
