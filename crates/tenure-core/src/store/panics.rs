//! What a guard said when it panicked. It is kept until whoever writes the workload's record has read it.

use std::{fs, io};

use tenure_sys::log::LogFailure;

use super::Store;
use crate::model::names::Id;
use crate::model::text::clip;

const MAX_LENGTH: usize = 500;

impl Store {
    pub fn note_panic(&self, workload: &Id, text: &str) -> io::Result<()> {
        super::replace(&self.live_folder().join(format!("{workload}.panic")), text.as_bytes())
    }

    pub fn take_panic(&self, workload: &Id) -> Option<String> {
        let path = self.live_folder().join(format!("{workload}.panic"));
        let text = fs::read_to_string(&path).ok()?;
        fs::remove_file(path).log_failure();
        Some(clip(&text, MAX_LENGTH).into_owned())
    }
}
