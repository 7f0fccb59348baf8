//! The sandbox policy that Codex sends with each call of an MCP tool, and what may be started under it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::error::{Error, Result};
use super::names::stable_hash;
use super::spec::{Ready, Spec};

/// The capability by which a server asks for the policy, and its key in a call's `_meta`.
pub const CAPABILITY: &str = "codex/sandbox-state-meta";
const LAUNCHER: &str = "codex/sandbox-launcher";
/// The policy becomes one argument, of which Linux takes 128 KiB, and is quoted once more on the way.
const MAX_STATE: usize = 48 * 1024;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Policy {
    /// The executable that applies it.
    pub(crate) codex: PathBuf,
    /// The value of `codex sandbox --sandbox-state-json`.
    pub(crate) state: String,
    /// The path of this program, to run it inside the sandbox.
    pub(crate) tenure: PathBuf,
    allows_network: bool,
}

/// What the MCP server knows of itself.
#[derive(Clone)]
pub struct Surroundings {
    pub program: PathBuf,
    pub folder: PathBuf,
    pub temporary_folder: PathBuf,
    pub state_folder: PathBuf,
}

impl Policy {
    /// Reads the `_meta` of a call. `None` if Codex says that its own commands have no sandbox either.
    pub fn of_call(meta: &Map<String, Value>, server: &Surroundings) -> Result<Option<Self>> {
        let Some(state) = meta.get(CAPABILITY).filter(|state| state["permissionProfile"]["type"].is_string()) else {
            return Err(Error::denied(
                "this call brings no sandbox policy, so nothing was done: `tenure mcp --sandbox` works only with Codex",
            ));
        };
        let profile = &state["permissionProfile"];
        if profile["type"] == "disabled" {
            return Ok(None);
        }
        let named = meta.get(LAUNCHER).and_then(|launcher| launcher["codexExecutable"].as_str()).map(Path::new);
        let Some(codex) = named.filter(|path| path.is_absolute()) else {
            return Err(Error::denied("this call does not name the program that applies its sandbox: update Codex"));
        };
        let writable = writable_roots(profile, server);
        if let Some(root) = writable.iter().find(|root| codex.starts_with(root)) {
            return Err(Error::denied(format!(
                "the sandbox may write to {}, and so could replace {}, which applies it: install Codex elsewhere",
                root.display(),
                codex.display()
            )));
        }
        if let Some(root) = writable.iter().find(|root| server.program.starts_with(root)) {
            return Err(Error::denied(format!(
                "the sandbox may write to {}, and so could replace {}, which runs outside it: install Tenure elsewhere",
                root.display(),
                server.program.display()
            )));
        }
        if let Some(root) = writable.iter().find(|root| server.state_folder.starts_with(root)) {
            return Err(Error::denied(format!(
                "the sandbox may write to {}, and so could forge Tenure's state in {}: start Codex in the project's \
                 folder, or have the user set TENURE_HOME to one outside",
                root.display(),
                server.state_folder.display()
            )));
        }
        let mut state = state.clone();
        // This names a link that goes with the client's process. Without it, each `codex sandbox` makes its own.
        state["codexLinuxSandboxExe"] = Value::Null;
        let state = state.to_string();
        if state.len() > MAX_STATE {
            return Err(Error::denied(format!("the sandbox policy is larger than {} KiB", MAX_STATE / 1024)));
        }
        let allows_network = profile["network"] == "enabled";
        Ok(Some(Self { codex: codex.into(), state, tenure: server.program.clone(), allows_network }))
    }

    /// Tells one policy from another.
    pub(crate) fn digest(&self) -> u64 {
        stable_hash(self.state.bytes())
    }

    /// Refuses a workload that would leave the sandbox, or could not work in it.
    pub(crate) fn admit(&self, spec: &Spec) -> Result<()> {
        let title = spec.name.as_ref().map_or("the command", |name| name.as_str());
        if spec.container.is_some() {
            return Err(Error::denied(format!(
                "cannot start {title}: a container would be outside the sandbox. Ask the user to start it"
            )));
        }
        if !spec.keep.is_empty() {
            return Err(Error::denied(format!(
                "cannot start {title}: nothing can be kept from a command in the sandbox. Take out the `keep` setting"
            )));
        }
        if spec.service.as_ref().is_some_and(|service| service.ready != Ready::None) {
            self.require_network().map_err(|why| why.prefixed(format_args!("cannot start {title}")))?;
        }
        Ok(())
    }

    pub fn require_network(&self) -> Result<()> {
        if self.allows_network {
            return Ok(());
        }
        Err(Error::denied(
            "Codex's sandbox allows no listening and no connections, not even on this machine. Ask the user to run \
             `tenure init codex --sandbox`, which sets sandbox_workspace_write.network_access, and to start Codex again",
        ))
    }
}

fn writable_roots(profile: &Value, server: &Surroundings) -> Vec<PathBuf> {
    let mut roots = Vec::new();
    for entry in profile["file_system"]["entries"].as_array().into_iter().flatten() {
        if entry["access"] != "write" {
            continue;
        }
        match (entry["path"]["path"].as_str(), entry["path"]["value"]["kind"].as_str()) {
            (Some(path), _) => roots.push(path.into()),
            // With the whole disk writable, no place would be better.
            (None, Some("root")) => {}
            (None, Some("slash_tmp")) => roots.push("/tmp".into()),
            (None, Some("tmpdir")) => roots.push(server.temporary_folder.clone()),
            (None, _) => roots.push(server.folder.clone()),
        }
    }
    roots
}

#[cfg(all(test, unix))]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(profile: Value, codex: Value) -> Result<Option<Policy>> {
        let meta = json!({CAPABILITY: {"permissionProfile": profile}, LAUNCHER: {"codexExecutable": codex}});
        let server = Surroundings {
            program: "t".into(),
            folder: "/project".into(),
            temporary_folder: "/t".into(),
            state_folder: "s".into(),
        };
        Policy::of_call(meta.as_object().unwrap(), &server)
    }

    #[test]
    fn only_a_policy_that_says_so_turns_the_sandbox_off() {
        assert!(read(json!({"type": "disabled"}), Value::Null).unwrap().is_none());
        let later = read(json!({"type": "of a later release"}), json!("/bin/codex")).unwrap().unwrap();
        assert!(later.require_network().is_err());
        for profile in [Value::Null, json!("disabled"), json!({}), json!({"type": 0}), json!([])] {
            assert!(read(profile, json!("/bin/codex")).is_err());
        }
    }

    #[test]
    fn codex_must_be_where_the_sandbox_cannot_replace_it() {
        let special = |kind| json!({"path": {"type": "special", "value": {"kind": kind}}, "access": "write"});
        let entries = json!([
            {"path": {"type": "path", "path": "/usr"}, "access": "read"},
            {"path": {"type": "path", "path": "/shop"}, "access": "write"},
            special("slash_tmp"), special("tmpdir"), special("project_roots"),
        ]);
        let profile = json!({"type": "managed", "file_system": {"entries": entries}});
        for codex in ["/shop/node_modules/codex", "/tmp/codex", "/t/codex", "/project/codex", "codex", ""] {
            assert!(read(profile.clone(), json!(codex)).is_err(), "{codex}");
        }
        for codex in ["/usr/bin/codex", "/shop2/codex"] {
            assert!(read(profile.clone(), json!(codex)).is_ok(), "{codex}");
        }
    }
}
