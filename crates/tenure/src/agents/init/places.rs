//! Where Tenure's program and its state are, and the warnings about that.

use std::path::{Path, PathBuf};

use tenure_core::api::caller::worktree;
use tenure_core::model::error::{Cannot, Result};

use super::{file, opt_in};

/// The program that the hooks run. A project's settings are shared, so they name no path where `PATH` will do.
pub(super) fn program() -> Result<String> {
    if !programs_on_path().is_empty() {
        return Ok("tenure".into());
    }
    Ok(std::env::current_exe().cannot("find this program")?.to_string_lossy().into_owned())
}

fn programs_on_path() -> Vec<PathBuf> {
    let name = Path::new("tenure").with_extension(std::env::consts::EXE_EXTENSION);
    let Some(folders) = std::env::var_os("PATH") else { return Vec::new() };
    std::env::split_paths(&folders).map(|folder| folder.join(&name)).filter(|path| path.is_file()).collect()
}

/// The hooks run outside the sandbox, so it must be unable to write to their `tenure`, or to a link that leads there.
pub(super) fn replaceable_program() -> Option<String> {
    let program = programs_on_path().into_iter().next().or_else(|| std::env::current_exe().ok())?;
    let program = std::path::absolute(program).ok()?;
    let root = writable_around(program.parent()?).or_else(|| writable_around(&program))?;
    Some(format!(
        "the sandbox may write to {}, and so could replace {}, which the hooks run outside it: install Tenure elsewhere",
        root.display(),
        program.display()
    ))
}

/// Codex's tools rely on a state folder that sandboxed commands can't write to.
pub(super) fn writable_state() -> Option<String> {
    let state = opt_in::state_folder().ok()?;
    let root = writable_around(&state)?;
    Some(format!(
        "the sandbox may write to {}, and so to Tenure's state in {}, which `tenure mcp --sandbox` refuses: set \
         TENURE_HOME to a folder elsewhere",
        root.display(),
        state.display()
    ))
}

/// The folder around `path` that a sandbox can write to by default, if there is one.
fn writable_around(path: &Path) -> Option<PathBuf> {
    let (path, home) = (file::resolve(path), std::env::home_dir().map(|home| file::resolve(&home)));
    for root in [worktree(), std::env::temp_dir(), "/tmp".into()] {
        let root = file::resolve(&root);
        // The home folder is where `--user` is often run, and is no project.
        let has_home = home.as_ref().is_some_and(|home| home.starts_with(&root));
        if !has_home && path.starts_with(&root) {
            return Some(root);
        }
    }
    None
}

/// `npx` and `uvx` put `tenure` on `PATH` for one command, and a client's hooks would not find it there.
pub(super) fn temporary_program() -> Option<String> {
    let programs = programs_on_path();
    let first = programs.first()?;
    if !programs.iter().all(|program| is_of_a_launcher(program)) {
        return None;
    }
    Some(format!(
        "{} is on PATH only for this command, so the hooks will do nothing until Tenure is installed, as with \
         `uv tool install` or `npm install -g`",
        first.display()
    ))
}

fn is_of_a_launcher(program: &Path) -> bool {
    let parts: Vec<_> = program.iter().map(|part| part.to_string_lossy().to_ascii_lowercase()).collect();
    parts.windows(2).any(|pair| match (pair[0].as_str(), pair[1].as_str()) {
        ("node_modules", ".bin") | (".cache" | "caches", "pipx") | ("pipx", ".cache") => true,
        // These are the folders of uv's cache.
        (_, folder) => folder.starts_with("archive-v") || folder.starts_with("environments-v"),
    })
}
