//! One file for each live workload. It is alive while front or keeper holds a lock on that file.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenure_sys::files::{self, FileExt};
use tenure_sys::log::LogFailure;
use tenure_sys::{clock, fd, lock, procfs};

use super::mailbox::{Address, Mailbox};
use super::{Store, age, in_folder, listing, log_unless_missing, names_in, private, salvage};
use crate::model::attribution::Build;
use crate::model::error::{Error, Result};
use crate::model::monitoring::Monitoring;
use crate::model::names::{Id, Name, SessionName};
use crate::model::origin::{Origin, Snapshot};
use crate::model::process::{Identity, Pid, Realm};
use crate::model::record::{Exit, Kind, Outcome, Record};
use crate::model::sandbox::{CallSandbox, is_by_term};
use crate::model::shorten;
use crate::model::spec::DEFAULT_GRACE;
use crate::model::time::{MAX_DURATION, Timestamp};

const FRONT_BYTE: u32 = 0;
const KEEPER_BYTE: u32 = 1;
/// It is held by the process that cleans up after an abandoned workload.
const SETTLER_BYTE: u32 = 2;
/// A file is started afresh once it holds this many states.
const MAX_STATES: u64 = 8;
const MAX_FILE: u64 = 4 << 20;
/// A file that was never published is debris after this long. Publishing takes microseconds.
const DEBRIS_AGE: Duration = Duration::from_secs(60);

/// What others need to know of a running workload.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Live {
    pub record: Record,
    #[serde(flatten)]
    pub realm: Realm,
    pub front: Option<Identity>,
    pub keeper: Option<Identity>,
    pub leader: Option<Identity>,
    pub cgroup: Option<CgroupRef>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tracking: Option<Tracking>,
    /// The Docker container, while the command runs in one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<ContainerRef>,
    /// The private network that its guards are in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub network: Option<Name>,
    /// The workloads that it was started in, innermost first.
    pub enclosing: Vec<Id>,
    /// When this workload ends, its session ends too.
    pub owns_session: bool,
    /// A service that keeps its caller's terminal, and ends with the tasks around it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_foreground: bool,
    /// A program kept from a task: it is `leader`, and its keeper may tend others too.
    pub kept: bool,
    /// The session of that task, which the program's environment still names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept_from: Option<SessionName>,
    /// Set for what a task has left to its session. That is all under the keeper but these other kept programs, and
    /// `leader` is only one process of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub all_but: Option<Vec<Identity>>,
    /// A service's current generation has passed its readiness test.
    pub ready: bool,
    /// As `ready`, but it stays set while that generation is stopped.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_ready: bool,
    /// The address that the URL in a service's lease was made from. It counts only while there is such a URL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub listening: Option<std::net::SocketAddr>,
    /// The current generation became ready while a process outside its tree had its port.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_unproven_address: bool,
    /// A `cmd:` probe may be running outside the back end, where nothing would find it once both guards are dead.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_loose_probe: bool,
    /// How the command of a service's current generation has failed. Processes that it started may live on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_command: Option<Exit>,
    pub grace: Duration,
    pub command_digest: u64,
    /// What a service's current generation was started from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build: Option<Build>,
    /// `None` for a task, a kept program, and a service of the first release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Box<Origin>>,
    /// What a service's current generation found on disk before it started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<Snapshot>,
    #[serde(default, skip_serializing_if = "Monitoring::is_default")]
    pub monitoring: Monitoring,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct CgroupRef {
    pub path: String,
    /// The folder's inode, which is how the kernel names a cgroup. `None` until it is made.
    pub id: Option<u64>,
    /// The inode of the child cgroup that holds the command, if the workload has caps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leaf: Option<u64>,
}

impl CgroupRef {
    /// The cgroup that the kernel names for the command's sockets.
    pub fn of_sockets(&self) -> Option<u64> {
        self.leaf.or(self.id)
    }
}

/// What it takes to find a workload's processes where orphans do not come back to its keeper.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tracking {
    /// The process that orphans go to instead.
    pub adopter: Pid,
    /// The OS session that the workload was started from, and shares with strangers.
    pub session: Option<Pid>,
    /// The macOS coalition that the workload was started in.
    #[serde(rename = "clan")]
    pub coalition: Option<u64>,
    /// The members that have been found. Each comes after its sponsor.
    pub known: Vec<Tracked>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tracked {
    pub process: Identity,
    /// The member that this process counts as a descendant of. If that one is spared, so is this one.
    pub sponsor: Option<Identity>,
}

/// A running container, as the kernel knows it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ContainerRef {
    pub id: String,
    /// Its first process, if that can be seen from the workload's PID namespace.
    pub init: Option<Identity>,
    pub cgroup: Option<u64>,
    pub net_namespace: u64,
    /// That namespace is the host's or another container's.
    pub shares_network: bool,
    pub published: Vec<Published>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Published {
    pub host: std::net::SocketAddr,
    pub inside: u16,
}

impl Live {
    /// Whether a service had got ready and was in no trouble, so that it counts as stopped if its call is.
    pub fn was_in_order(&self) -> bool {
        let has_failed = self.failed_command.is_some_and(|exit| !is_by_term(exit));
        self.was_ready && !has_failed && !self.monitoring.has_not_recovered && self.monitoring.crashes <= 1
    }

    /// Whether a keep rule has leased it, so that it is `leader` with its descendants.
    pub fn is_one_program(&self) -> bool {
        self.kept && self.all_but.is_none()
    }

    pub fn call_sandbox(&self) -> Option<CallSandbox> {
        self.origin.as_ref()?.call_sandbox
    }

    pub fn new(record: Record) -> Self {
        Self {
            record,
            realm: procfs::realm().clone(),
            front: None,
            keeper: None,
            leader: None,
            cgroup: None,
            tracking: None,
            container: None,
            network: None,
            enclosing: Vec::new(),
            owns_session: false,
            in_foreground: false,
            kept: false,
            kept_from: None,
            all_but: None,
            ready: false,
            was_ready: false,
            listening: None,
            has_loose_probe: false,
            has_unproven_address: false,
            failed_command: None,
            grace: DEFAULT_GRACE,
            command_digest: 0,
            build: None,
            origin: None,
            snapshot: None,
            monitoring: Monitoring::default(),
        }
    }

    /// Whether it is a service that no caller waits for.
    pub fn is_detached(&self) -> bool {
        self.record.kind == Kind::Service && !self.in_foreground
    }

    /// Whether it was started as an entry that needs `other`, however indirectly.
    pub fn needs(&self, other: &Self) -> bool {
        let (own, theirs) = (&self.record, &other.record);
        let places = own.place.as_ref().zip(theirs.place.as_ref());
        let is_beside_it = own.session == theirs.session && places.is_some_and(|(own, theirs)| own.is_same(theirs));
        is_beside_it
            && self.origin.as_ref().zip(theirs.name.as_ref()).is_some_and(|(origin, name)| origin.needs.contains(name))
    }

    pub fn address(&self) -> Address {
        Address { id: self.record.id.clone(), session: self.record.session.clone() }
    }

    /// Its front and keeper. There are none if their PIDs are of another boot or PID namespace.
    pub fn guards(&self) -> impl Iterator<Item = Identity> + use<> {
        let guards = if self.realm.same_pids(procfs::realm()) { [self.front, self.keeper] } else { [None, None] };
        guards.into_iter().flatten()
    }

    fn line(&self) -> io::Result<Vec<u8>> {
        let mut line = vec![b'\n'];
        serde_json::to_writer(&mut line, self)?;
        if line.len() > shorten::STORED {
            line.truncate(1);
            serde_json::to_writer(
                &mut line,
                &Self { record: shorten::within(self.record.clone(), shorten::STORED), ..self.clone() },
            )?;
        }
        line.push(b'\n');
        Ok(line)
    }
}

/// A guard's hold on its workload's file.
pub(crate) struct LiveFile {
    file: File,
    path: PathBuf,
    length: u64,
    states: u64,
    pub mailbox: Mailbox,
}

impl LiveFile {
    /// The file is locked and written before it gets its name, so no sweep takes it for abandoned.
    pub fn publish(store: &Store, live: &Live) -> io::Result<Self> {
        let path = store.live_path(&live.record.id);
        let draft = path.with_extension("draft");
        let mailbox = Mailbox::create(store, &live.address())?;
        let written = in_folder(&draft, || private().write(true).create_new(true).open(&draft)).and_then(|file| {
            let line = live.line()?;
            lock::take(&file, FRONT_BYTE)?;
            file.write_all_at(&line, 0)?;
            files::rename(&draft, &path)?;
            Ok((file, line.len() as u64))
        });
        match written {
            Ok((file, length)) => Ok(Self { file, path, length, states: 1, mailbox }),
            Err(error) => {
                log_unless_missing(fs::remove_file(&draft));
                mailbox.remove();
                Err(error)
            }
        }
    }

    /// Opens the file again for the keeper. The inherited file description would keep front's lock alive.
    pub fn take_as_keeper(&mut self) -> io::Result<()> {
        let own = private().write(true).open(&self.path)?;
        lock::take(&own, KEEPER_BYTE)?;
        self.file = own;
        Ok(())
    }

    /// Appends the new state, so that a failed write leaves the previous one readable.
    pub fn update(&mut self, live: &Live) -> io::Result<()> {
        let line = live.line()?;
        let afresh = self.states >= MAX_STATES;
        let at = if afresh { 0 } else { self.length };
        self.file.write_all_at(&line, at)?;
        self.length = at + line.len() as u64;
        self.states = if afresh { 1 } else { self.states + 1 };
        if afresh { self.file.set_len(self.length) } else { Ok(()) }
    }

    pub fn remove(&self) {
        log_unless_missing(files::remove(&self.path));
        self.mailbox.remove();
    }
}

/// A live file as a reader finds it.
#[derive(Debug, Clone)]
pub(crate) struct Entry {
    /// For a damaged file, a stand-in whose outcome is unknown.
    pub live: Live,
    /// Front or keeper is alive.
    pub guarded: bool,
    pub damaged: bool,
}

impl Entry {
    /// The record as far as it can be vouched for.
    pub fn record(&self) -> Record {
        let mut record = self.live.record.clone();
        if !self.guarded && !self.damaged {
            record.outcome = Outcome::Unknown;
            record.reason = Some("its front and keeper are gone".into());
        }
        record
    }
}

/// The sole right to clean up after a workload whose guards have died, and to write its record.
pub(crate) struct Claim {
    _lock: File,
    files: [PathBuf; 2],
}

impl Claim {
    pub fn remove(self) {
        for path in &self.files {
            log_unless_missing(files::remove(path));
        }
    }
}

impl Store {
    pub(super) fn live_folder(&self) -> PathBuf {
        self.home.join("live")
    }

    fn live_path(&self, id: &Id) -> PathBuf {
        self.live_folder().join(id.as_str())
    }

    fn unreadable(&self, error: &io::Error) -> Error {
        Error::unknown(format!("cannot read the live workloads in {}: {error}", self.live_folder().display()))
    }

    /// Every live workload, oldest first. A failure is an error, never an empty list.
    pub fn entries(&self) -> Result<Vec<Entry>> {
        let mut entries = listing::read_all(|| self.live_ids(), |id| self.entry(id))?;
        entries.sort_by_key(|entry| entry.live.record.started);
        Ok(entries)
    }

    fn live_ids(&self) -> Result<Vec<Id>> {
        let names = files::list(&self.live_folder()).map_err(|error| self.unreadable(&error))?;
        Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
    }

    /// A live workload, and the live ones that it was started in.
    pub fn with_enclosing(&self, id: Option<Id>) -> Result<Vec<Entry>> {
        let Some(id) = id else { return Ok(Vec::new()) };
        let Some(inner) = self.entry(&id)? else { return Ok(Vec::new()) };
        let outer = inner.live.enclosing.clone();
        let mut entries = vec![inner];
        for id in &outer {
            entries.extend(self.entry(id)?);
        }
        Ok(entries)
    }

    /// This is quicker than [`Self::entries`].
    pub fn has_entries(&self) -> bool {
        fd::has_entries(&self.live_folder())
    }

    pub fn entry(&self, id: &Id) -> Result<Option<Entry>> {
        self.read_entry(id).map_err(|error| self.unreadable(&error))
    }

    fn read_entry(&self, id: &Id) -> io::Result<Option<Entry>> {
        let path = self.live_path(id);
        let file = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let guarded = is_guarded(&file)?;
        // This is checked after the locks, because a guard that ends normally removes the file before its lock goes.
        let metadata = file.metadata()?;
        if files::is_removed(&file, &metadata, &path) {
            return Ok(None);
        }
        let mut text = Vec::with_capacity(metadata.len().min(MAX_FILE) as usize + 1);
        // What can't be read is damage to this workload alone.
        (&file).take(MAX_FILE).read_to_end(&mut text).log_failure();
        // A grace beyond the limit would overflow the clock of whoever stops the workload.
        let is_sound = |live: &Live| live.record.id == *id && live.grace <= MAX_DURATION;
        let whole = text
            .rsplit(|byte| *byte == b'\n')
            .find_map(|line| serde_json::from_slice::<Live>(line).ok().filter(is_sound));
        let damaged = whole.is_none();
        let live = whole.unwrap_or_else(|| {
            self.placeholder(id, &text, metadata.modified().map_or_else(|_| Timestamp::now(), Timestamp::at))
        });
        Ok(Some(Entry { live, guarded, damaged }))
    }

    fn placeholder(&self, id: &Id, remains: &[u8], written: Timestamp) -> Live {
        let names = names_in(&self.live_folder()).log_failure().unwrap_or_default();
        let by_mailbox =
            names.iter().filter_map(|name| Address::from_file_name(name)).find(|address| address.id == *id);
        let session = by_mailbox
            .map(|address| address.session)
            .or_else(|| salvage(remains, "session"))
            .unwrap_or_else(SessionName::unknown);
        let record =
            Record { reason: Some("its state file is damaged".into()), ..Record::blank(id.clone(), session, written) };
        Live { realm: Realm::default(), ..Live::new(record) }
    }

    /// Waits for any other holder of the claim, but not past `deadline`. Returns `None` if that one is still at work,
    /// or if the workload is guarded or has already been cleaned up.
    pub fn claim(&self, address: &Address, deadline: Option<Duration>) -> io::Result<Option<Claim>> {
        let path = self.live_path(&address.id);
        let file = match File::options().write(true).open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        match deadline {
            None => lock::take(&file, SETTLER_BYTE)?,
            Some(deadline) => {
                while !lock::try_take(&file, SETTLER_BYTE)? {
                    if clock::awake() >= deadline {
                        return Ok(None);
                    }
                    std::thread::sleep(Duration::from_millis(2));
                }
            }
        }
        let abandoned = !is_guarded(&file)? && !files::is_removed(&file, &file.metadata()?, &path);
        Ok(abandoned.then(|| Claim { _lock: file, files: [path, self.mailbox_path(address)] }))
    }

    /// Removes the drafts and FIFOs of processes that were killed before they could, and puts
    /// back a folder that was deleted.
    pub fn clear_debris(&self) {
        let folder = self.live_folder();
        super::create_folder(&folder).log_failure();
        let names = names_in(&folder).log_failure().unwrap_or_default();
        let names: BTreeMap<_, _> = names.into_iter().map(|name| (name.clone(), folder.join(name))).collect();
        for (name, path) in &names {
            let Some((stem, _)) = name.split_once('.') else { continue };
            if names.contains_key(stem) || age(path).is_none_or(|age| age < DEBRIS_AGE) {
                continue;
            }
            if name.ends_with(".draft") || name.ends_with(".panic") || matches!(fd::open_fifo(path), Ok(None)) {
                log_unless_missing(fs::remove_file(path));
            }
        }
    }
}

fn is_guarded(file: &File) -> io::Result<bool> {
    // Front's lock is checked first. The keeper takes its own while it still shares front's, so this order sees no gap.
    Ok(lock::is_held(file, FRONT_BYTE)? || lock::is_held(file, KEEPER_BYTE)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_stays_small_and_the_last_state_counts() {
        let (_folder, store) = crate::store::scratch();
        let mut live = Live::new(Record::sample("web", Outcome::Running));
        let mut file = LiveFile::publish(&store, &live).unwrap();
        for digest in (0..100).rev() {
            live.command_digest = digest;
            file.update(&live).unwrap();
            assert_eq!(store.entries().unwrap()[0].live.command_digest, digest);
        }
        assert!(fs::metadata(&file.path).unwrap().len() < (MAX_STATES + 1) * live.line().unwrap().len() as u64);
    }

    #[test]
    fn a_grace_that_no_flag_could_give_is_damage() {
        let (_folder, store) = crate::store::scratch();
        let live = Live { grace: Duration::MAX, ..Live::new(Record::sample("web", Outcome::Running)) };
        let _file = LiveFile::publish(&store, &live).unwrap();
        assert!(store.entries().unwrap()[0].damaged);
    }

    #[test]
    fn a_damaged_file_keeps_its_session_and_its_guard() {
        let (_folder, store) = crate::store::scratch();
        let live = Live::new(Record::sample("web", Outcome::Running));
        let file = LiveFile::publish(&store, &live).unwrap();
        fs::write(&file.path, "").unwrap();
        let entry = store.entries().unwrap().remove(0);
        assert!(entry.damaged && entry.guarded);
        assert_eq!((entry.record().outcome, entry.live.address()), (Outcome::Unknown, live.address()));
        assert!(store.claim(&live.address(), None).unwrap().is_none());
    }
}
