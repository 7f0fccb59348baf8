//! Asking a live service's keeper to say when a generation is ready.

use super::{Output, Served};
use crate::guard;
use crate::model::error::{Cannot, Error, Result};
use crate::store::Store;
use crate::store::live::Live;
use crate::store::mailbox::{Reply, Request};

/// Waits until a live service is ready. It asks the keeper, which may know of an end that is not in the state file yet.
/// `None` if the service is now gone.
pub(in crate::api) fn join(store: &Store, existing: &Live) -> Result<Option<Served>> {
    let (title, log) = (existing.record.title(), Output::from_now(store, &existing.record));
    match store.ask_until_ready(existing, Request::AwaitReady, &|| false).cannot(format_args!("reach {title}"))? {
        Some(Reply::Ending) | None => {
            guard::stop::await_record(store, existing, None)?;
            Ok(None)
        }
        reply => Ok(Some(Served { existed: true, ..after_reply(store, existing, reply, log)? })),
    }
}

/// Has the keeper start the next generation, and waits until that is ready or has failed.
pub(in crate::api) fn next_generation(store: &Store, live: &Live, is_cancelled: &dyn Fn() -> bool) -> Result<Served> {
    let (title, output) = (live.record.title(), Output::from_now(store, &live.record));
    match store.ask_until_ready(live, Request::Restart, is_cancelled).cannot(format_args!("restart {title}"))? {
        Some(Reply::Refused(why)) if live.kept => Err(Error::failed(format!("cannot restart {title}: {why}"))),
        reply => after_reply(store, live, reply, output),
    }
}

/// What became of a service whose keeper was asked to say when it is ready.
fn after_reply(store: &Store, live: &Live, reply: Option<Reply>, mut output: Output) -> Result<Served> {
    let (current, retry_reason) = match reply {
        Some(Reply::Done) => (store.entry(&live.record.id)?, None),
        Some(Reply::Refused(why)) => (store.entry(&live.record.id)?, Some(why)),
        _ => (None, None),
    };
    let record = match current {
        Some(entry) => entry.record(),
        None => guard::stop::await_record(store, live, None)?,
    };
    let mut served = Served { retry_reason, ..Served::new(record) };
    if !served.is_up() {
        served.log_tail = output.tail();
    }
    Ok(served)
}
