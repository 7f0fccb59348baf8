//! Reading the records that have not been sent to a collector yet, and the client to send them with.

use super::caller::Caller;
use super::sweep;
use crate::model::error::{Cannot, Result};
pub use crate::net::http::Request;
#[cfg(feature = "tls")]
pub use crate::net::tls::Tls;
pub use crate::store::cursor::Batch;

/// Calls `send` with each batch of new records. The cursor moves past a batch only if `send` succeeds.
pub fn each_new_batch(caller: &Caller, mut send: impl FnMut(&Batch) -> Result<()>) -> Result<()> {
    let store = caller.store()?;
    // A workload whose guards were killed has no record until a sweep has cleaned up after it.
    sweep::inventory(store)?;
    let mut cursor = store.cursor().cannot("read the export cursor")?;
    while let Some(batch) = cursor.next_batch().cannot("read the journal")? {
        send(&batch)?;
        cursor.pass(batch).cannot("write the export cursor")?;
    }
    Ok(())
}
