//! Reading the records that have not been sent to a collector yet, and the client to send them with.

use super::caller::Caller;
use super::sweep;
use crate::model::error::{Cannot, Result};
pub use crate::net::http::Request;
#[cfg(feature = "tls")]
pub use crate::net::tls::Tls;
pub use crate::store::cursor::Batch;

/// Whoever takes the batches.
pub trait Receiver {
    /// The most records that the next batch may have. It is at least 1.
    fn max_records(&self) -> usize;

    /// Returns whether it is done with the batch. If not, it gets those records again.
    fn receive(&mut self, batch: &Batch) -> Result<bool>;
}

/// Gives out each batch of new records. The cursor moves past a batch only once `receiver` is done with it.
pub fn each_new_batch(caller: &Caller, receiver: &mut dyn Receiver) -> Result<()> {
    let store = caller.store()?;
    // A workload whose guards were killed has no record until a sweep has cleaned up after it.
    sweep::inventory(store)?;
    let mut cursor = store.cursor().cannot("read the export cursor")?;
    while let Some(batch) = cursor.next_batch(receiver.max_records()).cannot("read the journal")? {
        if receiver.receive(&batch)? {
            cursor.pass(batch).cannot("write the export cursor")?;
        }
    }
    Ok(())
}
