//! Slots: at most N workloads hold one at once, and the rest wait in order.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::error::{Error, Result};
use super::names::Name;
use super::text::printable;

/// A waiter watches as many workloads as there are places, with a descriptor for each.
const MAX_PLACES: u32 = 256;

/// The slot that a workload asked for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Slot {
    /// Its name, which all of the user's sessions share.
    pub name: Name,
    /// How many workloads may hold it at once.
    pub places: u32,
    /// How long the workload waited. `None` until it has a place.
    pub waited_seconds: Option<f64>,
}

impl FromStr for Slot {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        let (name, places) = text.split_once('=').unwrap_or((text, "1"));
        let places = places.parse().ok().filter(|places| (1..=MAX_PLACES).contains(places)).ok_or_else(|| {
            Error::usage(format!("'{}' is not a slot: write NAME, or NAME=N with 1 to {MAX_PLACES}", printable(text)))
        })?;
        Ok(Self { name: name.parse()?, places, waited_seconds: None })
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}={}", self.name, self.places)
    }
}

/// Which of the live workloads `ahead` a waiter must watch: it can't start until one of them has
/// ended. None means that it may start. Each is given by the number of places that it asked for.
///
/// The smallest number binds all who come after it. Otherwise a later and more generous caller
/// could overtake, and break the limit of the one that it passed.
pub(crate) fn blockers(ahead: &[u32], own: u32) -> Vec<usize> {
    let limit = ahead.iter().copied().fold(own, u32::min);
    if ahead.len() < limit as usize {
        return Vec::new();
    }
    let mut watched = Vec::new();
    // The one with the smallest number is watched, since its end may raise the limit.
    let mut strictest = None;
    if limit < own {
        strictest = ahead.iter().rposition(|places| *places == limit);
        watched.extend(strictest);
    }
    // The rest are the nearest ones, so that the end of one workload wakes few waiters.
    let nearest = (0..ahead.len()).rev().filter(|index| Some(*index) != strictest);
    watched.extend(nearest);
    watched.truncate(limit as usize);
    watched
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_slot_has_a_name_and_some_places() {
        assert_eq!(["a", "a=3"].map(|text| text.parse::<Slot>().unwrap().to_string()), ["a=1", "a=3"]);
        for bad in ["", "=2", "a=", "a=0", "a=-1", "a=257", "../a", "a=1=2"] {
            assert!(bad.parse::<Slot>().is_err(), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(tenure_sys::testing::seeded(512))]

        #[test]
        fn those_who_may_run_come_first_and_break_no_limit(queue in prop::collection::vec(1u32..5, 1..8)) {
            let may_run = |at: &usize| blockers(&queue[..*at], queue[*at]).is_empty();
            let running: Vec<_> = (0..queue.len()).filter(may_run).collect();
            prop_assert_eq!(&running, &Vec::from_iter(0..running.len().max(1)));
            prop_assert!(running.iter().all(|at| running.len() <= queue[*at] as usize));
        }

        #[test]
        fn no_waiter_sleeps_through_its_turn(ahead in prop::collection::vec(1u32..5, 0..8), own in 1u32..5, gone: u8) {
            let watched = blockers(&ahead, own);
            let stays = |at: &usize| watched.contains(at) || gone >> at & 1 == 0;
            let left: Vec<_> = (0..ahead.len()).filter(stays).map(|at| ahead[at]).collect();
            prop_assert_eq!(watched.is_empty(), blockers(&left, own).is_empty());
        }
    }
}
