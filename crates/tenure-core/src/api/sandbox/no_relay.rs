//! Windows has no sandbox that ends with a call, so nothing is ever held there.

use crate::api::caller::Caller;
use crate::model::error::Result;
use crate::model::record::Exit;

pub fn is_possible() -> bool {
    false
}

pub(super) fn is_held_here(_: &Caller) -> bool {
    false
}

pub fn forward(_: &Caller) -> Result<Option<Exit>> {
    Ok(None)
}

pub fn hold(_: &Caller) -> Result<Option<Exit>> {
    Ok(None)
}
