//! The processes that have started since the stage, which are all the test's own or are started for it.

use std::{fs, process};

use rustix::process::{self as os, Pid, Signal};

use super::case::Part;
use super::guest;

#[derive(Debug, Clone)]
pub struct Row {
    pub pid: i32,
    pub parent: i32,
    pub name: String,
    pub state: char,
    /// Empty once the process has begun to exit.
    pub arguments: Vec<String>,
}

pub fn read(pid: i32, file: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).ok()?).into_owned())
}

pub fn row(pid: i32) -> Option<Row> {
    let stat = read(pid, "stat")?;
    let (name, rest) = stat.split_once(" (")?.1.rsplit_once(") ")?;
    let mut fields = rest.split(' ');
    let (state, parent) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
    let arguments = read(pid, "cmdline")?.split('\0').filter(|word| !word.is_empty()).map(String::from).collect();
    Some(Row { pid, parent, name: name.into(), state, arguments })
}

pub fn pids() -> impl Iterator<Item = i32> {
    let names = fs::read_dir("/proc").expect("/proc").flatten().map(|entry| entry.file_name());
    names.filter_map(|name| name.to_str()?.parse().ok())
}

/// Oldest first. A guest never uses up its PIDs, so there too the lower ones are older than the stage.
pub fn rows() -> Vec<Row> {
    pids().filter(|pid| *pid >= process::id() as i32).filter_map(row).collect()
}

/// The number that a process has for itself, which differs in a container.
pub fn own_pid(pid: i32) -> Option<i32> {
    read(pid, "status")?.lines().find_map(|line| line.strip_prefix("NSpid:")?.split_whitespace().last()?.parse().ok())
}

/// The tag in a command line of [`super::work`].
pub fn tag_in<'a>(command: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let mut words = command.into_iter();
    words.next().filter(|program| ["fixture", "sh"].contains(program))?;
    words.skip_while(|word| *word != "work").nth(1)
}

/// A front that Tenure has launched is called `exe` until it names itself.
pub fn is_tenure(name: &str) -> bool {
    name.starts_with("tenure") || name == "exe"
}

/// The living processes whose tag starts like this.
pub fn tagged(prefix: &str) -> Vec<Row> {
    let has_tag = |row: &Row| tag_in(row.arguments.iter().map(String::as_str)).is_some_and(|it| it.starts_with(prefix));
    rows().into_iter().filter(has_tag).collect()
}

/// The other guard of a front or a keeper.
pub fn partner(guard: &Row) -> Option<Row> {
    let is_pair = |front: &Row, keeper: &Row| {
        // A task's front adopts the fronts of services when its keeper dies, but never their keepers.
        (&*front.name, &*keeper.name) == ("tenure", "tenure-keeper") && keeper.parent == front.pid
    };
    let candidates = match &*guard.name {
        "tenure-keeper" => vec![guard.parent],
        _ => {
            let children = read(guard.pid, &format!("task/{}/children", guard.pid))?;
            children.split_whitespace().flat_map(str::parse).collect()
        }
    };
    candidates.into_iter().filter_map(row).find(|other| is_pair(guard, other) || is_pair(other, guard))
}

/// The part of a private network that a process of this name is.
pub fn part_named(name: &str) -> Option<Part> {
    match name {
        "tenure-network" => Some(Part::Holder),
        "tenure-inside" => Some(Part::Helper),
        // pasta may run a build of itself that suits the processor, such as `passt.avx2`.
        _ if name.starts_with("pasta") || name.starts_with("passt") => Some(Part::Pasta),
        _ => None,
    }
}

/// Every living holder, helper and pasta.
pub fn network_parts() -> Vec<Row> {
    rows().into_iter().filter(|row| part_named(&row.name).is_some() && !row.arguments.is_empty()).collect()
}

/// The oldest is the part itself, since its children have its name at first. Of the guards it is the keeper.
pub fn part(part: Part) -> Option<Row> {
    if matches!(part, Part::Keeper | Part::Guards) {
        return row(self::part(Part::Holder)?.parent).filter(|parent| parent.name == "tenure-keeper");
    }
    if part == Part::Init {
        return rows().into_iter().find(|row| row.name == "tenure-init" && own_pid(row.pid) == Some(1));
    }
    network_parts().into_iter().find(|row| part_named(&row.name) == Some(part))
}

/// The process that a thread belongs to.
pub fn process_of(thread: i32) -> Option<i32> {
    read(thread, "status")?.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok())
}

pub fn kill(pid: i32) {
    assert!(process::id() == 1 || guest::is_here(), "numbers are signalled only in the test's own namespace or guest");
    let _ = os::kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL);
}
