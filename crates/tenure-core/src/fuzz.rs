//! The fuzz targets of this crate and of the one under it. Each lives beside its parsers.

use tenure_sys::testing::Target;

use crate::{api, backend, guard, model, store, workspace};

pub const TARGETS: &[Target] = &[
    model::fuzz::VALUES,
    model::fuzz::URLS,
    model::fuzz::GLOBS,
    model::fuzz::POLICY,
    model::fuzz::REPORT,
    tenure_sys::fuzz::PROC,
    store::fuzz::LIVE,
    store::fuzz::JOURNAL,
    store::fuzz::REQUESTS,
    workspace::fuzz::GIT,
    backend::fuzz::CGROUP,
    backend::fuzz::LINK,
    backend::fuzz::docker::FRAMES,
    backend::fuzz::docker::HEAD,
    backend::fuzz::docker::INSPECTED,
    backend::fuzz::compose::COMPOSE,
    backend::fuzz::kubernetes::FAILURE,
    backend::fuzz::kubernetes::POD,
    guard::fuzz::READY_LINE,
    api::fuzz::PROBED_URL,
    api::fuzz::SSH_CONFIG,
    api::config::fuzz::CONFIG,
    api::config::detect::fuzz::PROJECT,
    api::logs::fuzz::LOG,
];
