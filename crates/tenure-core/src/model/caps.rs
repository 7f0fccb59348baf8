//! Caps on a whole workload: how they are written, and how they combine.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::error::{Error, Result};
use super::text::printable;

/// Less than this is a forgotten unit: no program starts in it.
const MIN_MEMORY: u64 = 1 << 20;
const MAX_MEMORY: u64 = 1 << 60;
/// The kernel's own `PID_MAX_LIMIT`.
const MAX_PIDS: u64 = 1 << 22;
/// The kernel's shortest quota is 1 ms, in a period of 100 ms.
const MIN_CPUS: f64 = 0.01;
const MAX_CPUS: f64 = 65_536.0;
const UNITS: [&str; 5] = ["", "K", "M", "G", "T"];

/// Caps on a whole workload. `None` is no cap of its own.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Limits {
    /// Memory and swap together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_bytes: Option<u64>,
    /// Processes and threads together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pids: Option<u64>,
    /// CPU time, as a number of fully busy CPUs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpus: Option<f64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cap {
    Memory,
    Pids,
    Cpus,
}

impl Cap {
    pub const ALL: [Self; 3] = [Self::Memory, Self::Pids, Self::Cpus];

    /// As in its flag, and in a record's `sampled` and `unenforced`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Pids => "pids",
            Self::Cpus => "cpus",
        }
    }

    /// Whether a keeper can enforce it by measuring the tree at intervals.
    pub fn can_be_sampled(self) -> bool {
        self != Self::Cpus
    }
}

impl Limits {
    #[doc(hidden)]
    pub fn is_empty(self) -> bool {
        self == Self::default()
    }

    #[doc(hidden)]
    pub fn has(self, cap: Cap) -> bool {
        match cap {
            Cap::Memory => self.memory_bytes.is_some(),
            Cap::Pids => self.pids.is_some(),
            Cap::Cpus => self.cpus.is_some(),
        }
    }

    #[doc(hidden)]
    pub fn caps(self) -> impl Iterator<Item = Cap> {
        Cap::ALL.into_iter().filter(move |cap| self.has(*cap))
    }

    #[doc(hidden)]
    pub fn only(self, wanted: impl Fn(Cap) -> bool) -> Self {
        Self {
            memory_bytes: if self.memory_bytes.is_some() && wanted(Cap::Memory) { self.memory_bytes } else { None },
            pids: if self.pids.is_some() && wanted(Cap::Pids) { self.pids } else { None },
            cpus: if self.cpus.is_some() && wanted(Cap::Cpus) { self.cpus } else { None },
        }
    }

    /// These caps, and those of `weaker` where there is none here.
    #[doc(hidden)]
    pub fn or(self, weaker: Self) -> Self {
        Self {
            memory_bytes: self.memory_bytes.or(weaker.memory_bytes),
            pids: self.pids.or(weaker.pids),
            cpus: self.cpus.or(weaker.cpus),
        }
    }

    /// The caps that bind a process which is under both sets.
    pub(crate) fn tightest(self, other: Self) -> Self {
        Self {
            memory_bytes: [self.memory_bytes, other.memory_bytes].into_iter().flatten().min(),
            pids: [self.pids, other.pids].into_iter().flatten().min(),
            cpus: [self.cpus, other.cpus].into_iter().flatten().reduce(f64::min),
        }
    }

    #[doc(hidden)]
    pub fn check(self) -> Result<()> {
        let refuse = |why: String| Err(Error::usage(why));
        if let Some(bytes) = self.memory_bytes.filter(|bytes| !(MIN_MEMORY..=MAX_MEMORY).contains(bytes)) {
            return refuse(format!("--memory is {bytes} bytes: use a size of 1M or more, such as 512M, or none"));
        }
        if let Some(pids) = self.pids.filter(|pids| !(1..=MAX_PIDS).contains(pids)) {
            return refuse(format!("--pids is {pids}: use a number from 1 to {MAX_PIDS}, or none"));
        }
        if let Some(cpus) = self.cpus.filter(|cpus| !(MIN_CPUS..=MAX_CPUS).contains(cpus)) {
            return refuse(format!("--cpus is {cpus}: use a number from {MIN_CPUS} to {MAX_CPUS}, or none"));
        }
        Ok(())
    }
}

impl fmt::Display for Limits {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            self.memory_bytes.map(|bytes| format!("memory {}", format_size(bytes))),
            self.pids.map(|pids| format!("pids {pids}")),
            self.cpus.map(|cpus| format!("cpus {cpus}")),
        ];
        out.pad(&if self.is_empty() { "none".into() } else { Vec::from_iter(parts.into_iter().flatten()).join(", ") })
    }
}

/// Digits with at most one point: no sign, exponent, `inf` or `NaN`.
fn decimal(text: &str) -> Option<f64> {
    if text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') { text.parse().ok() } else { None }
}

/// `512M`, `1.5G`, `2GiB` or a number of bytes. Every unit is a power of 1024.
pub(crate) fn parse_size(text: &str) -> Result<u64> {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let unit = unit.to_ascii_uppercase();
    let power = UNITS.iter().position(|known| match unit.strip_prefix(known) {
        Some("" | "B") => true,
        Some("IB" | "I") => !known.is_empty(),
        _ => false,
    });
    if let (Some(number), Some(power)) = (decimal(number), power) {
        let bytes = number * (1u64 << (10 * power)) as f64;
        if bytes <= MAX_MEMORY as f64 {
            return Ok(bytes as u64);
        }
    }
    Err(Error::usage(format!("'{}' is not a size: write it as 512M, 2G or 2GiB", printable(text))))
}

/// Formats a size for people, with at most one decimal.
pub fn format_size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() as usize / 10).min(UNITS.len() - 1);
    let tenths = (bytes as f64 * 10.0 / (1u64 << (10 * power)) as f64).round();
    format!("{}{}", tenths / 10.0, UNITS[power])
}

/// `none` lifts what a default would set.
pub(super) fn unless_none<T>(text: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
    if text == "none" { Ok(None) } else { parse(text).map(Some) }
}

pub fn parse_memory(text: &str) -> Result<Option<u64>> {
    unless_none(text, parse_size)
}

pub fn parse_pids(text: &str) -> Result<Option<u64>> {
    unless_none(text, |text| {
        text.parse().map_err(|_| Error::usage(format!("'{}' is not a number of processes", printable(text))))
    })
}

pub fn parse_cpus(text: &str) -> Result<Option<f64>> {
    unless_none(text, |text| {
        decimal(text).ok_or_else(|| Error::usage(format!("'{}' is not a number of CPUs, as 2 or 0.5", printable(text))))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_powers_of_1024() {
        for (text, bytes) in [("512M", 512 << 20), ("2G", 2 << 30), ("2GiB", 2 << 30), ("1.5gb", 3 << 29), ("7", 7)] {
            assert_eq!(parse_size(text).unwrap(), bytes, "{text}");
        }
        for bad in ["", "M", "-1G", "1e3M", "1 G", "2X", "1iB", "1.2.3G", "inf", "9999999T", "50%", "2GG"] {
            assert!(parse_size(bad).is_err(), "{bad}");
        }
        assert_eq!([0, 512 << 20, 3 << 29].map(format_size), ["0", "512M", "1.5G"]);
    }

    #[test]
    fn caps_combine_one_by_one() {
        let outer = Limits { memory_bytes: Some(1 << 30), pids: Some(10), cpus: None };
        let inner = Limits { memory_bytes: Some(2 << 30), pids: None, cpus: Some(0.5) };
        assert_eq!(inner.or(outer).to_string(), "memory 2G, pids 10, cpus 0.5");
        assert_eq!(inner.tightest(outer).to_string(), "memory 1G, pids 10, cpus 0.5");
    }

    #[test]
    fn a_cap_that_nothing_could_run_under_is_refused() {
        let none = Limits::default();
        let bad = [
            Limits { memory_bytes: Some(512), ..none },
            Limits { pids: Some(0), ..none },
            Limits { cpus: Some(0.0), ..none },
            Limits { cpus: Some(f64::NAN), ..none },
        ];
        assert!(bad.iter().all(|limits| limits.check().is_err()));
    }

    proptest::proptest! {
        #![proptest_config(tenure_sys::testing::seeded(256))]
        #[test]
        fn parsing_never_panics(text in "[0-9.kMGiBé-]{0,24}") {
            let _ = (parse_memory(&text), parse_pids(&text), parse_cpus(&text));
        }
    }
}
