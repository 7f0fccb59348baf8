//! A slot's queue: a folder of empty files named `NUMBER.PLACES.ID.SESSION`.
//!
//! Numbers are drawn under a lock. A ticket counts for as long as a guard of its workload holds the
//! mailbox open, so the kernel gives up the place of one that is killed, and wakes those who watch it.

use std::path::PathBuf;
use std::{fs, io};

use super::mailbox::{Address, Connection};
use super::{Store, log_unless_missing, names_in, open_locked, open_or_create};
use crate::model::names::Id;
use crate::model::slot::{self, Slot};

struct Ticket {
    number: u64,
    places: u32,
    holder: Address,
}

impl Ticket {
    fn file_name(&self) -> String {
        format!("{}.{}.{}.{}", self.number, self.places, self.holder.id, self.holder.session)
    }

    fn from_file_name(name: &str) -> Option<Self> {
        let [number, places, id, session] = name.splitn(4, '.').collect::<Vec<_>>()[..] else { return None };
        let holder = Address { id: id.parse().ok()?, session: session.parse().ok()? };
        Some(Self { number: number.parse().ok()?, places: places.parse().ok().filter(|places| *places > 0)?, holder })
    }
}

pub(crate) struct Queue<'a> {
    store: &'a Store,
    folder: PathBuf,
    places: u32,
}

/// Why a ticket's turn has not come.
pub(crate) struct Blocked {
    pub ahead: usize,
    /// Each wakes a `poll` when its workload has ended.
    pub watched: Vec<Connection>,
}

impl Store {
    pub fn queue(&self, slot: &Slot) -> Queue<'_> {
        Queue { store: self, folder: self.home.join("slots").join(slot.name.as_str()), places: slot.places }
    }
}

impl Queue<'_> {
    /// Returns the live tickets in order. The others are removed, which is safe because an id is never used again.
    fn tickets(&self) -> io::Result<Vec<Ticket>> {
        let mut live = Vec::new();
        for ticket in names_in(&self.folder)?.iter().filter_map(|name| Ticket::from_file_name(name)) {
            match self.store.connect(&ticket.holder)? {
                Some(_) => live.push(ticket),
                None => log_unless_missing(fs::remove_file(self.folder.join(ticket.file_name()))),
            }
        }
        live.sort_by_key(|ticket| ticket.number);
        Ok(live)
    }

    pub fn has_any(&self, ids: &[Id]) -> io::Result<bool> {
        Ok(!ids.is_empty() && self.tickets()?.iter().any(|ticket| ids.contains(&ticket.holder.id)))
    }

    /// Returns the new ticket's number. The holder's mailbox must be open.
    pub fn join(&self, holder: Address) -> io::Result<u64> {
        let _lock = open_locked(&self.folder.join("lock"), 0)?;
        let number = self.tickets()?.last().map_or(0, |last| last.number.saturating_add(1));
        open_or_create(&self.folder.join(Ticket { number, places: self.places, holder }.file_name()))?;
        Ok(number)
    }

    /// `None` once this ticket has a place.
    pub fn blocked(&self, number: u64) -> io::Result<Option<Blocked>> {
        loop {
            let mut ahead = self.tickets()?;
            ahead.retain(|ticket| ticket.number < number);
            let blockers = slot::blockers(&Vec::from_iter(ahead.iter().map(|ticket| ticket.places)), self.places);
            let connections = blockers.iter().map(|index| self.store.connect(&ahead[*index].holder));
            // If one of them has ended since it was listed, the queue is read again.
            if let Some(watched) = connections.collect::<io::Result<Option<Vec<_>>>>()? {
                return Ok((!watched.is_empty()).then_some(Blocked { ahead: ahead.len(), watched }));
            }
        }
    }
}
