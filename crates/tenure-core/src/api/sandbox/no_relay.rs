//! Only Linux has sandboxes that end with a call, so nothing is ever held elsewhere.

use crate::api::caller::Caller;
use crate::model::error::Result;
use crate::model::record::Exit;

pub fn is_possible() -> bool {
    false
}

pub(super) fn is_held_here(_: &Caller) -> bool {
    false
}

pub(super) fn is_held(_: &Caller) -> bool {
    false
}

pub fn forward(_: &Caller, _runs_command: bool) -> Result<Option<Exit>> {
    Ok(None)
}

pub fn hold(_: &Caller) -> Result<Option<Exit>> {
    Ok(None)
}
