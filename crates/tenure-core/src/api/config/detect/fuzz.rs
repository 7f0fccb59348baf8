//! The fuzz target for a Procfile and a `package.json`.

use std::path::Path;

use tenure_sys::testing::Target;

use super::entry::Ports;
use super::outline::{Entry, Kind, Outline, Runs};
use super::package::{self, Package};
use super::{procfile, scripts};
use crate::api::config::fuzz::accepted;
use crate::api::config::source::Source;

pub(crate) const PROJECT: Target = Target {
    name: "detect",
    seeds: &[
        "# note\nweb: bundle exec rails server -p 3000\nrelease: python manage.py migrate\ndb: redis-server --port 1\n",
        "api: cd a && uv run uvicorn app --reload --port=$PORT\nw: python -c 'print(f\"{port} {api.url}\")' & tsc\n",
        "web: python manage.py runserver 0.0.0.0:8000\nup: npx tenure --session a ps\n",
        r#"{"packageManager":"pnpm@9","workspaces":["a/*"],"dependencies":{"next":"1"},
            "scripts":{"dev":"npm run dev:web -- -p 3001","dev:web":"next dev","predev":"run-p dev:*"}}"#,
        r#"{"workspaces":{"packages":["a"]},"scripts":{"dev":"pnpm --filter a dev & yarn --cwd b vite"}}"#,
    ],
    check: |input, folder| {
        let path = &folder.join("file");
        let Some(source) = accepted(path, Source::decode(path, input)) else { return };
        as_a_procfile(&source, folder);
        as_a_package(&source, folder);
    },
};

fn as_a_procfile(source: &Source, folder: &Path) {
    let Some(processes) = accepted(&source.path, procfile::parse(source)) else { return };
    let as_written = procfile::entries(&processes, &|_, _| None, Ports::AsWritten, None);
    assert_eq!(as_written.len(), processes.len());
    for (entry, process) in as_written.iter().zip(&processes) {
        assert!(entry.runs == Runs::Command(process.command.into()) || process.command.contains('{'));
        accepted(&source.path, scripts::check_for_up(entry, &[], &source.path));
    }
    check_config(procfile::entries(&processes, &|_, _| None, Ports::Offered, None), folder);
}

fn as_a_package(source: &Source, folder: &Path) {
    let Some(package) = accepted(&source.path, Package::parse(source)) else { return };
    _ = (package.workspaces(), package.calls_a_manager(), package.looks_like_a_server());
    assert!(package.script("dev").is_none() || scripts::reachable(&package, "dev").contains_key("dev"));
    let manager = package.declared_manager().unwrap_or("npm");
    let scripts = |_: &str, name: &str| package.script(name).map(String::from);
    let (entry, _) = package::dev_entry("dev".parse().unwrap(), manager, &scripts, Kind::Server);
    check_config(vec![entry], folder);
}

/// Whatever is found makes a valid `tenure.toml`.
fn check_config(entries: Vec<Entry>, folder: &Path) {
    Outline { entries, ..Outline::default() }.to_config(folder).unwrap();
}

#[test]
fn the_seeds_pass() {
    PROJECT.check_seeds();
}
