//! The user's folder of shims, and their misses. A miss is a time that a shim ran its program outside its slice.

pub mod run;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::Serialize;
use tenure_sys::files;
use tenure_sys::log::LogFailure;

use super::caller::Caller;
use super::list;
use crate::model::error::{Cannot, Error, Result};
use crate::model::record::Record;
use crate::model::shim::{self, Program, Terms};
use crate::model::slice::SliceName;
use crate::model::text::clip;
use crate::model::time::Timestamp;
use crate::store::{self, names_in};

/// The labels of a workload that a shim started: the program, and the slice that it was meant for.
const PROGRAM_LABEL: &str = "tenure.shim";
const SLICE_LABEL: &str = "tenure.shim.slice";

/// `folder` goes on `PATH`. Each file in `misses` holds the reason for a program's latest miss that has no record.
pub struct Places {
    pub folder: PathBuf,
    misses: PathBuf,
}

impl Places {
    pub fn find() -> Result<Self> {
        let home = std::env::home_dir().filter(|home| home.is_absolute());
        let data = home.ok_or_else(|| Error::usage("HOME is not set to an absolute path"))?.join(".local/share/tenure");
        Ok(Self { folder: data.join("shims"), misses: data.join("shim-misses") })
    }

    /// Whether a search path, such as the value of `PATH`, has the shims' folder.
    pub fn is_on(&self, search_path: impl AsRef<std::ffi::OsStr>) -> bool {
        let real = self.folder.canonicalize().ok();
        std::env::split_paths(&search_path)
            .any(|it| it == self.folder || real.is_some() && it.canonicalize().ok() == real)
    }

    pub fn installed(&self) -> Result<BTreeMap<Program, Terms>> {
        let names = names_in(&self.folder).cannot(format_args!("list {}", self.folder.display()))?;
        let terms = |name: &String| shim::terms_in(&read_head(&self.folder.join(name))?);
        Ok(names.iter().filter_map(|name| Some((name.parse().ok()?, terms(name)?))).collect())
    }

    fn noted_misses(&self) -> impl Iterator<Item = (Program, Miss)> {
        names_in(&self.misses).unwrap_or_default().into_iter().filter_map(|name| {
            let path = self.misses.join(&name);
            let time = Timestamp::at(fs::metadata(&path).ok()?.modified().ok()?);
            Some((name.parse().ok()?, Miss { time, reason: read_head(&path)?.trim().into() }))
        })
    }
}

fn note_miss(name: &str, reason: &Error) {
    if let (Ok(places), Ok(program)) = (Places::find(), name.parse::<Program>()) {
        store::replace(&places.misses.join(program.as_str()), clip(&reason.to_string(), 250).as_bytes()).log_failure();
    }
}

fn read_head(path: &Path) -> Option<String> {
    if !path.is_file() {
        return None;
    }
    let mut start = Vec::new();
    File::open(path).ok()?.take(1024).read_to_end(&mut start).log_failure()?;
    Some(String::from_utf8_lossy(&start).into_owned())
}

fn is_shim(path: &Path) -> bool {
    read_head(path).is_some_and(|start| start.starts_with(shim::HEAD))
}

#[derive(Debug, Serialize)]
pub struct Shim {
    pub program: Program,
    /// `None` for a program that has only been given to `shim run`, as by a git hook.
    pub path: Option<PathBuf>,
    pub slice: Option<SliceName>,
    pub slot: Option<String>,
    /// The caller's `PATH` finds it before the program itself.
    pub active: bool,
    pub last_miss: Option<Miss>,
}

#[derive(Debug, Serialize)]
pub struct Miss {
    pub time: Timestamp,
    pub reason: String,
}

/// Writes or rewrites shims. Nothing is written if any name is taken by a file that is no shim.
pub fn install(places: &Places, programs: &[Program], terms: &Terms) -> Result<()> {
    if terms.slice.is_human() {
        return Err(Error::usage(format!("{} is for people's own terminals: choose another slice", terms.slice)));
    }
    if programs.iter().any(|program| program.as_str() == "tenure") {
        return Err(Error::usage("tenure can't have a shim: its guards must stay outside the slices"));
    }
    let path_of = |program: &Program| places.folder.join(program.as_str());
    if let Some(taken) = programs.iter().map(path_of).find(|path| path.symlink_metadata().is_ok() && !is_shim(path)) {
        return Err(Error::failed(format!("{} is not a shim of Tenure's: move it away first", taken.display())));
    }
    let tenure = std::env::current_exe().cannot("find Tenure's own program")?;
    store::create_folder(&places.misses).cannot(format_args!("make {}", places.misses.display()))?;
    for program in programs {
        let (path, miss_file) = (path_of(program), places.misses.join(program.as_str()));
        let script = shim::script(program, terms, &tenure.to_string_lossy(), &miss_file.to_string_lossy());
        let make_executable = |draft: &Path| files::make_private(draft).and_then(|()| fs::rename(draft, &path));
        store::publish(&path, script.as_bytes(), make_executable).cannot(format_args!("write {}", path.display()))?;
    }
    Ok(())
}

/// Removes these shims and their noted misses. Nothing is removed if one of the programs has neither.
pub fn remove(places: &Places, programs: &[Program]) -> Result<()> {
    let files = |program: &Program| {
        let (shim, miss) = (places.folder.join(program.as_str()), places.misses.join(program.as_str()));
        let mut files = Vec::new();
        if is_shim(&shim) {
            files.push(shim);
        }
        if miss.exists() {
            files.push(miss);
        }
        files
    };
    if let Some(missing) = programs.iter().find(|program| files(program).is_empty()) {
        return Err(Error::failed(format!("there is no shim for {missing}; `tenure shim list` shows them")));
    }
    for file in programs.iter().flat_map(files) {
        match fs::remove_file(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            removed => removed.cannot(format_args!("remove {}", file.display()))?,
        }
    }
    Ok(())
}

fn recorded_miss(record: &Record) -> Option<(Program, Miss)> {
    let (program, slice) = (record.labels.get(PROGRAM_LABEL)?.parse().ok()?, record.labels.get(SLICE_LABEL)?);
    let missed = record.containment.unenforced.iter().find(|what| ["slice", "slot"].contains(&what.as_str()))?;
    let reason = format!("workload {} ran without {}", record.id, if missed == "slot" { "its slot" } else { slice });
    Some((program, Miss { time: record.started, reason }))
}

pub fn list(caller: &Caller, places: &Places) -> Result<Vec<Shim>> {
    let mut found = Vec::from_iter(places.noted_misses());
    if caller.store().is_ok() {
        list::each_recent(caller, |record| found.extend(recorded_miss(&record)))?;
    }
    found.sort_by_key(|(_, miss)| miss.time);
    let (mut misses, mut installed) = (BTreeMap::from_iter(found), places.installed()?);
    let programs: std::collections::BTreeSet<_> = installed.keys().chain(misses.keys()).cloned().collect();
    let describe = |program: Program| {
        let terms = installed.remove(&program);
        let active = run::on_path(program.as_str().as_ref()).next().is_some_and(|first| is_shim(&first));
        Shim {
            path: terms.as_ref().map(|_| places.folder.join(program.as_str())),
            slot: terms.as_ref().and_then(|terms| Some(terms.slot.as_ref()?.to_string())),
            slice: terms.map(|terms| terms.slice),
            active,
            last_miss: misses.remove(&program),
            program,
        }
    };
    Ok(programs.into_iter().map(describe).collect())
}
