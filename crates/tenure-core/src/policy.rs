//! The sandbox policy that this process works under, and the one way to run a program inside that sandbox.
//!
//! A call of `tenure mcp --sandbox` has a process of its own, which adopts the call's policy before it does anything
//! else. So do the guards of each workload that it plans. They all stay outside, but what the project can influence
//! goes through [`wrap`]: commands, probes, git, and the reading of its files. `guard/sandboxed` has the other side.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::SystemTime;

use tenure_sys::environment::Environment;
use tenure_sys::startup;

use crate::model::policy::Policy;

/// The argument that makes the `tenure` executable run on one side of the sandbox. It is internal.
pub const ROLE: &str = "__sandbox";
pub(crate) const OUTSIDE: &str = "outside";
/// A variable for the command has this before its name until it is inside. Under its own name, such as `LD_PRELOAD`
/// or `TMPDIR`, it would act on the programs that make the sandbox.
pub(crate) const VARIABLE_PREFIX: &str = "TENURE_INSIDE_";

static POLICY: OnceLock<Policy> = OnceLock::new();

/// There is no way back, and a fork inherits it.
pub fn adopt(policy: &Policy) {
    POLICY.get_or_init(|| policy.clone());
}

pub(crate) fn current() -> Option<&'static Policy> {
    POLICY.get()
}

/// Changes a command so that it runs inside the sandbox, if there is one. That covers later changes of `environment`.
pub(crate) fn wrap(words: &mut Vec<OsString>, environment: &mut Environment) -> io::Result<()> {
    let Some(policy) = current() else { return Ok(()) };
    let relay = [startup::own_program().into(), ROLE.into(), OUTSIDE.into(), serde_json::to_string(policy)?.into()];
    words.splice(..0, relay);
    environment.prefix_names(VARIABLE_PREFIX);
    Ok(())
}

/// [`wrap`] for a program that Tenure runs for its own ends, and gives no variables.
pub(crate) fn command(program: &str) -> io::Result<Command> {
    let mut words = vec![program.into()];
    wrap(&mut words, &mut Environment::default())?;
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    Ok(command)
}

/// The size of a file, and when it was last written.
type Stamp = (u64, SystemTime);

/// Reads up to `limit` bytes of a file from inside the sandbox, so that Codex decides what may be read.
pub(crate) fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    // A call reads the same file many times, and each sandbox takes about a tenth of a second to make.
    static KNOWN: Mutex<BTreeMap<PathBuf, (Stamp, Vec<u8>)>> = Mutex::new(BTreeMap::new());
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    let (path, found) = (std::path::absolute(path)?, path.metadata()?);
    let stamp = (found.len(), found.modified()?);
    if let Some((_, bytes)) = known.get(&path).filter(|(then, _)| *then == stamp) {
        return Ok(bytes.clone());
    }
    let mut head = command("head")?;
    let output = head.args(["-c", &limit.to_string()]).arg(&path).current_dir("/").stdin(Stdio::null()).output()?;
    if !output.status.success() {
        let why = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(format!("the sandbox does not allow it ({})", why.trim())));
    }
    known.insert(path, (stamp, output.stdout.clone()));
    Ok(output.stdout)
}
