//! A trial's raw observations: one JSON object to a line, each with its time and kind.

mod kinds;

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};
use std::time::Instant;

pub use kinds::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Something that a trial can write down. A scenario may define kinds of its own.
pub trait Observation: Serialize + DeserializeOwned {
    const KIND: &'static str;
}

/// Gives each type the name that it has in the evidence.
macro_rules! observations {
    ($($type:ty = $kind:literal),+ $(,)?) => {
        $(impl $crate::evidence::Observation for $type {
            const KIND: &'static str = $kind;
        })+
    };
}
pub(crate) use observations;

#[derive(Serialize, Deserialize)]
struct Line<T> {
    ms: u64,
    kind: String,
    #[serde(flatten)]
    fields: T,
}

/// An observation, and when it was written down: in milliseconds since the trial began.
pub struct Seen<T> {
    pub ms: u64,
    pub what: T,
}

impl<T> Deref for Seen<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.what
    }
}

/// Appends to a trial's evidence. It opens the file for each line, so it holds no descriptor.
pub struct Writer {
    path: PathBuf,
    origin: Instant,
    turn: Mutex<()>,
    failure: OnceLock<String>,
}

impl Writer {
    pub fn new(path: PathBuf) -> Self {
        Self { path, origin: Instant::now(), turn: Mutex::default(), failure: OnceLock::new() }
    }

    pub fn now(&self) -> u64 {
        self.origin.elapsed().as_millis() as u64
    }

    pub fn note<T: Observation>(&self, observation: &T) {
        if let Err(cause) = self.append(T::KIND, observation) {
            let path = self.path.display();
            self.failure.get_or_init(|| format!("cannot write {path}: {cause}"));
        }
    }

    /// Why a line was lost, if one was. Evidence with a gap must not be graded.
    pub fn failure(&self) -> Option<&String> {
        self.failure.get()
    }

    fn append(&self, kind: &str, fields: &impl Serialize) -> io::Result<()> {
        let _turn = self.turn.lock();
        let (ms, kind) = (self.now(), kind.to_owned());
        let line = serde_json::to_string(&Line { ms, kind, fields })? + "\n";
        let mut file = OpenOptions::new().create(true).append(true).open(&self.path)?;
        file.write_all(line.as_bytes())
    }
}

/// A trial's evidence, read back.
pub struct Log(Vec<Line<Value>>);

impl Log {
    pub fn parse(text: &str) -> Result<Self, Halt> {
        let lines = text
            .lines()
            .enumerate()
            .map(|(index, line)| serde_json::from_str(line).map_err(|cause| unreadable(index, &cause)));
        lines.collect::<Result<_, _>>().map(Self)
    }

    pub fn all<T: Observation>(&self) -> Result<Vec<Seen<T>>, Halt> {
        self.matching(|_| true)
    }

    pub fn matching<T: Observation>(&self, wanted: impl Fn(&T) -> bool) -> Result<Vec<Seen<T>>, Halt> {
        let mut found = Vec::new();
        for (index, line) in self.0.iter().enumerate() {
            if line.kind == T::KIND {
                let what = T::deserialize(&line.fields).map_err(|e| unreadable(index, &e))?;
                if wanted(&what) {
                    found.push(Seen { ms: line.ms, what });
                }
            }
        }
        Ok(found)
    }

    pub fn last<T: Observation>(&self, wanted: impl Fn(&T) -> bool) -> Result<Option<Seen<T>>, Halt> {
        Ok(self.matching(wanted)?.pop())
    }

    /// The last such observation, which a finished trial always has.
    pub fn require<T: Observation>(&self, wanted: impl Fn(&T) -> bool) -> Result<Seen<T>, Halt> {
        self.last(wanted)?.ok_or_else(|| format!("the evidence lacks a `{}` line", T::KIND).into())
    }

    pub fn began(&self) -> Result<Seen<Began>, Halt> {
        self.require(|_| true)
    }

    pub fn call(&self, step: &str) -> Result<Seen<Call>, Halt> {
        self.require(|call: &Call| call.step == step)
    }

    pub fn mark(&self, step: &str) -> Result<u64, Halt> {
        Ok(self.require(|mark: &Mark| mark.step == step)?.ms)
    }

    pub fn inventory(&self, step: &str) -> Result<Seen<Inventory>, Halt> {
        self.require(|inventory: &Inventory| inventory.step == step)
    }

    /// Every start of this role or of a role below it.
    pub fn starts(&self, leader: &str) -> Result<Vec<Seen<Started>>, Halt> {
        self.matching(|started: &Started| is_within(&started.role, leader))
    }
}

fn unreadable(index: usize, cause: &serde_json::Error) -> Halt {
    format!("line {} of the evidence can't be read: {cause}", index + 1).into()
}

/// Whether `role` is `leader` (`a/task`) or one of its descendants (`a/task.child`).
pub fn is_within(role: &str, leader: &str) -> bool {
    role.split('.').next() == Some(leader)
}
