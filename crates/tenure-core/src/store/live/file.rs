//! Writing a workload's file, and the locks on it that show its guards to be alive.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use tenure_sys::files::{self, FileExt, private};
use tenure_sys::lock;

use super::Live;
use crate::model::names::Id;
use crate::model::shorten;
use crate::store::mailbox::Mailbox;
use crate::store::{Store, in_folder, log_unless_missing};

const FRONT_BYTE: u32 = 0;
const KEEPER_BYTE: u32 = 1;
/// It is held by the process that cleans up after an abandoned workload.
pub(super) const CLEANUP_BYTE: u32 = 2;
/// A file is started afresh once it holds this many states.
const MAX_STATES: u64 = 8;

impl Store {
    pub(super) fn live_path(&self, id: &Id) -> PathBuf {
        self.live_folder().join(id.as_str())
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

impl Live {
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

pub(super) fn is_guarded(file: &File) -> io::Result<bool> {
    // Front's lock is checked first. The keeper takes its own while it still shares front's, so this order sees no gap.
    Ok(lock::is_held(file, FRONT_BYTE)? || lock::is_held(file, KEEPER_BYTE)?)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::model::record::{Outcome, Record};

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
