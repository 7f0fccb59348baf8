//! Keeping a guard's panic. A service's guards have no stderr, and a task's may be read by nobody.

use tenure_sys::log::LogFailure;
use tenure_sys::{debug, process};

use crate::model::names::Id;
use crate::stderr::say;
use crate::store::Store;

/// From now on, a panic in this process or a fork of it is noted for the workload's record, and ends that process.
pub(super) fn keep_for_record(store: Option<Store>, workload: Id) {
    std::panic::set_hook(Box::new(move |panic| {
        let text = format!("one of Tenure's processes {}", panic.to_string().replace('\n', " "));
        debug!("{text}");
        if let Some(store) = &store {
            store.note_panic(&workload, &text).log_failure();
        }
        say(&text);
        // Unwinding would run the destructors of values that a fork shares with its parent. The other guard cleans up.
        process::exit_now(2)
    }));
}

/// Adds the text of a panic to the reason of a record, if there has been one.
pub(super) fn add_to_reason(store: &Store, workload: &Id, reason: &mut Option<String>) {
    if let Some(panic) = store.take_panic(workload) {
        *reason = Some(match reason.take() {
            Some(reason) => format!("{reason}; {panic}"),
            None => panic,
        });
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// The hook ends its process, so this test runs itself again to be that process.
    #[test]
    fn a_panic_reaches_the_reason() {
        let workload = Id::from_random(7);
        if let Some(home) = std::env::var_os("HOME_OF_PANIC") {
            keep_for_record(Store::open_at(home.as_ref()).ok(), workload);
            panic!("on purpose");
        }
        let home = tempfile::tempdir().unwrap();
        let store = Store::open_at(home.path()).unwrap();
        let mut again = Command::new(std::env::current_exe().unwrap());
        let output = again.arg("a_panic_reaches_the_reason").env("HOME_OF_PANIC", home.path()).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        let mut reason = Some("its keeper was killed".into());
        add_to_reason(&store, &workload, &mut reason);
        let reason = reason.unwrap();
        assert!(reason.starts_with("its keeper was killed; ") && reason.ends_with("on purpose"), "{reason}");
    }
}
