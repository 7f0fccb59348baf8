//! What a shim does. It runs the real program exactly once: in its slice if it can, and otherwise outside it.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use tenure_sys::{fd, process, procfs, spawn};

use super::{PROGRAM_LABEL, SLICE_LABEL, is_shim, note_miss};
use crate::api::caller::Caller;
use crate::api::defaults::Settings;
use crate::backend::cgroup::cgroupfs;
use crate::guard::attachments::Attachments;
use crate::guard::front;
use crate::model::error::{Cannot, Result};
use crate::model::keep::KeepRule;
use crate::model::names::{Name, SessionName};
use crate::model::shim::{Terms, Trail};
use crate::model::slice::SliceName;
use crate::model::spec::Spec;
use crate::plan::Plan;
use crate::stderr::say;
use crate::store::live::Live;

const TRAIL_VARIABLE: &str = "TENURE_SHIM";

/// The programs of this name, in the order of `PATH`.
pub(super) fn on_path(name: &OsStr) -> impl Iterator<Item = PathBuf> {
    let search_path = std::env::var_os("PATH").unwrap_or("/usr/bin:/bin".into());
    // An empty entry is the current folder.
    let place =
        |folder: PathBuf| if folder.as_os_str().is_empty() { Path::new(".").join(name) } else { folder.join(name) };
    let places: Vec<_> = std::env::split_paths(&search_path).map(place).collect();
    places.into_iter().filter(|path| path.is_file() && fd::may_execute(path))
}

/// Returns only if the program can't be run at all, with the exit code that a shell gives that.
pub fn run(terms: &Terms, session: Option<SessionName>, mut command: Vec<OsString>) -> u8 {
    let name = Path::new(&command[0]).file_name().unwrap_or_default().to_string_lossy().into_owned();
    let candidates: Vec<_> = if command[0].as_encoded_bytes().contains(&b'/') {
        vec![PathBuf::from(&command[0])]
    } else {
        on_path(&command[0]).filter(|path| !is_shim(path)).collect()
    };
    let inherited = std::env::var(TRAIL_VARIABLE).ok();
    let earlier = inherited.as_deref().and_then(|text| Trail::read(text, &name));
    let Some(trail) = Trail::next(earlier, process::own_pid(), candidates.len()) else {
        say(format_args!("cannot run '{name}': not found on PATH, apart from shims and wrappers that lead to them"));
        return 127;
    };
    command[0] = candidates[trail.candidate].clone().into();
    let trail = trail.write(&name);

    match plan(terms, session, &name, &command, inherited.is_some()) {
        Ok(Some((mut plan, caller))) => {
            plan.environment.set(TRAIL_VARIABLE, trail);
            front::run_front(&plan, caller.store, Attachments::default())
        }
        Ok(None) => {}
        Err(why) => {
            say(format_args!("{name} runs outside {}: {why}", terms.slice));
            note_miss(&name, &why);
        }
    }
    let mut program = Command::new(&command[0]);
    spawn::as_inherited(program.args(&command[1..]).env(TRAIL_VARIABLE, trail));
    let error = program.exec();
    say(format_args!("cannot run '{}': {error}", command[0].display()));
    if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 }
}

/// `None` if the caller is already where the shim would send it.
fn plan(
    terms: &Terms,
    session: Option<SessionName>,
    name: &str,
    command: &[OsString],
    came_through_shim: bool,
) -> Result<Option<(Plan, Caller)>> {
    let slice = cgroupfs::own().as_deref().and_then(SliceName::around);
    let is_placed = slice.is_some_and(|slice| slice.is_within(&terms.slice));
    if is_placed && terms.slot.is_none() {
        return Ok(None);
    }
    let caller = Caller::identify(session)?;
    // Without a state folder the enclosing workloads are not known, so `TENURE_SHIM` is the only sign of an outer shim.
    if is_already_handled(terms, is_placed, &caller.enclosing) || (caller.store.is_err() && came_through_shim) {
        return Ok(None);
    }
    if let Err(why) = &caller.store {
        note_miss(name, why);
    }
    // The front needs both of these. If it found one missing, it would be too late to run the program without Tenure.
    procfs::own_stat().and_then(|_| process::check_single_threaded()).cannot("watch processes")?;
    let spec = Spec {
        labels: [(PROGRAM_LABEL.into(), name.into()), (SLICE_LABEL.into(), terms.slice.to_string())].into(),
        keep: vec![KeepRule::daemons()],
        slot: terms.slot.clone(),
        fail_open: true,
        ..Spec::new(command.to_vec())
    };
    // The user has typed only a command such as `cargo`, so no default may add a timeout or get the run refused.
    let settings = Settings {
        timeout: Some(Duration::ZERO),
        backend: Some(None),
        fence: Some(false),
        best_effort: Some(true),
        slice: Some(Some(terms.slice.clone())),
        ..Settings::default()
    };
    Ok(Some((crate::api::run::plan(&caller, settings.apply_with_defaults(spec)?)?, caller)))
}

/// Whether the enclosing workloads already give what the shim asks for. A slice that an outer shim has tried counts,
/// because a second try would fail in the same way.
fn is_already_handled(terms: &Terms, is_placed: bool, enclosing: &[Live]) -> bool {
    let records = || enclosing.iter().map(|live| &live.record);
    let was_tried = records().any(|record| record.labels.get(SLICE_LABEL).is_some_and(|it| it == terms.slice.as_str()));
    let holds = |name: &Name| records().any(|record| record.slot.as_ref().is_some_and(|held| held.name == *name));
    (is_placed || was_tried) && terms.slot.as_ref().is_none_or(|slot| holds(&slot.name))
}
