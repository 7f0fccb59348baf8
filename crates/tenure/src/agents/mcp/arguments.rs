//! The arguments of each tool. The model is given their schemas, with the comment on each field as its description.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use tenure_core::model::names::Name;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Run {
    /// A line for `sh -c`. Its stdin is empty.
    pub command: String,
    /// A name such as `unit-tests`. `report` judges the latest run of each name.
    #[schemars(with = "Option<String>")]
    pub name: Option<Name>,
    /// The folder to start in. Default: the one that this server was started in.
    pub cwd: Option<PathBuf>,
    /// Such as `30s` or `1h`; `0` is none. Default: the project's, else 10m.
    pub timeout: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Serve {
    /// Its name in this session and worktree, such as `web`.
    #[schemars(with = "String")]
    pub name: Name,
    /// A line for `sh -c`. It is offered a free port as $PORT and as {port}.
    pub command: String,
    /// The folder to start in. Default: the one that this server was started in.
    pub cwd: Option<PathBuf>,
    /// A port to offer it if that is free. Otherwise it gets another.
    #[schemars(range(min = 1))]
    pub port: Option<u16>,
    /// How to tell that it is ready: `tcp` (default), `http:/PATH`, `log:REGEX`, `cmd:LINE`, or `none` for a program
    /// that does not listen.
    pub ready: Option<String>,
    /// How long it may take to get ready. Default: 1m.
    pub ready_timeout: Option<String>,
    /// How long it may run, such as `30m`, or `none`. Default: 8h.
    pub ttl: Option<String>,
    /// Globs of the files that it is made from, such as `src/**`. It is restarted when they have changed and it is
    /// next asked for.
    pub sources: Option<Vec<String>>,
    /// It follows its own files, as Vite does.
    pub reloads: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct With {
    /// The services that it tests. It gets each as $TENURE_URL_NAME and $TENURE_PORT_NAME, with NAME in capitals.
    pub services: Vec<String>,
    /// A line for `sh -c`. Its stdin is empty.
    pub command: String,
    /// A name such as `e2e`. `report` judges the latest run of each name.
    #[schemars(with = "Option<String>")]
    pub name: Option<Name>,
    /// The folder to start in. Default: the one that this server was started in.
    pub cwd: Option<PathBuf>,
    /// Such as `30s` or `1h`; `0` is none. Default: the project's, else 10m.
    pub timeout: Option<String>,
    /// Also restart a service that may be stale, and fail if its sources change during the run.
    pub fresh: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Up {
    /// Start only these, and what they need. Default: all.
    #[schemars(with = "Option<Vec<String>>")]
    pub names: Option<Vec<Name>>,
    /// A folder of the project. Default: the one that this server was started in.
    pub cwd: Option<PathBuf>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Ps {}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Logs {
    /// The service's name or id.
    pub name: String,
    /// How many lines. Default: 100.
    pub tail: Option<usize>,
    /// A folder of the worktree that it belongs to. Default: the one that this server was started in.
    pub cwd: Option<PathBuf>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Port {
    /// The port.
    #[schemars(range(min = 1))]
    pub port: u16,
    /// Also stop what listens there. Denied unless all of it is yours.
    pub release: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PortWithoutRelease {
    /// The port.
    #[schemars(range(min = 1))]
    pub port: u16,
}

// For `stop` and `restart`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Named {
    /// Its name or id.
    pub name: String,
    /// A folder of the worktree that it belongs to. Default: the one that this server was started in.
    pub cwd: Option<PathBuf>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Report {
    /// Judge only what ended within this long, such as `30m`.
    pub since: Option<String>,
}
