//! The latest events that a session's hooks have got, so that of two hooks which get the same one only one acts.

use std::io::{self, Read, Seek, Write};
use std::time::{Duration, UNIX_EPOCH};

use super::{Store, open_locked};
use crate::model::names::SessionName;
use crate::model::time::Timestamp;

/// The file has this many slots at most, so a hook takes no longer in a long session.
const MAX_SLOTS: usize = 128;
/// A client waits no longer for a hook. The same bytes after that are a new event.
const SAME_EVENT_WITHIN: Duration = Duration::from_secs(10);

/// A slot has an event's key, and then its time in seconds.
type Slot = [[u8; 8]; 2];

/// The bit of a key that marks the end of a command which did not pass.
const FAILURE: u64 = 1;

/// What an event says of a command.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    None,
    Pass,
    NoPass,
}

impl Store {
    /// True unless another hook has just claimed this key.
    pub fn claim_event(&self, session: &SessionName, key: u64, ending: Ending, now: Timestamp) -> io::Result<bool> {
        let key = if ending == Ending::NoPass { key | FAILURE } else { key & !FAILURE };
        let mut file = open_locked(&self.notes_file(session, "events"), 0)?;
        let mut bytes = Vec::new();
        (&file).take((MAX_SLOTS * size_of::<Slot>()) as u64).read_to_end(&mut bytes)?;
        let slots: &[Slot] = bytes.as_chunks().0.as_chunks().0;
        let now = now.since(Timestamp::at(UNIX_EPOCH)).as_secs();
        let is_recent = |slot: &Slot| now.abs_diff(u64::from_le_bytes(slot[1])) <= SAME_EVENT_WITHIN.as_secs();
        if slots.iter().any(|slot| slot[0] == key.to_le_bytes() && is_recent(slot)) {
            return Ok(false);
        }
        let oldest = (0..slots.len()).min_by_key(|index| u64::from_le_bytes(slots[*index][1]));
        let index = if slots.len() < MAX_SLOTS { slots.len() } else { oldest.unwrap_or_default() };
        let mut write = |index: usize, slot: Slot| {
            file.seek(io::SeekFrom::Start((index * size_of::<Slot>()) as u64))?;
            file.write_all(slot.as_flattened())
        };
        // Some models give every call the same id. A failure after a pass must count, also if it looks like an earlier one.
        for (index, slot) in slots.iter().enumerate() {
            if ending == Ending::Pass && u64::from_le_bytes(slot[0]) & FAILURE != 0 {
                write(index, Slot::default())?;
            }
        }
        write(index, [key.to_le_bytes(), now.to_le_bytes()])?;
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::scratch;

    #[test]
    fn an_event_is_claimed_once_until_it_is_old() {
        let (_folder, store) = scratch();
        let (session, start) = (SessionName::shared(), Timestamp::now());
        let claim = |key: u64, seconds| {
            store.claim_event(&session, key * 2, Ending::None, start.plus(Duration::from_secs(seconds))).unwrap()
        };
        assert_eq!([claim(0, 0), claim(0, 10), claim(0, 11)], [true, false, true]);
        for key in 1..1000 {
            assert!(claim(key, 20 + key), "{key}");
            assert!(!claim(key, 20 + key) && !claim(key - 1, 20 + key), "{key}");
        }
        let file = store.session_folder(&session).join("notes/events");
        assert_eq!(file.metadata().unwrap().len(), 2048);
    }
}
