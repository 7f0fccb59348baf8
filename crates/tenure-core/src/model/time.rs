//! Durations as people write them, and the wall-clock times of a record.

use std::fmt;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::error::{Error, Result};
use super::text::printable;

/// Far enough for any use, and near enough that adding it to a clock never overflows.
pub const MAX_DURATION: Duration = Duration::from_secs(3650 * 86_400);

const UNITS: [(&str, u64); 5] = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];

/// `500ms`, `30s`, `1h30m`, or a bare number of seconds.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let bad = |why: &str| Error::usage(format!("'{}' is not a duration: {why}", printable(text)));
    let malformed = || bad("write it like 500ms, 30s, 5m, 1h30m or 0.5");
    let is_number = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = text.trim();
    let bare = rest.chars().all(is_number);
    let mut units = UNITS.iter();
    let mut seconds = 0.0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_number(c)).unwrap_or(rest.len()));
        let (unit, tail) = tail.split_at(tail.find(is_number).unwrap_or(tail.len()));
        let unit = if bare { "s" } else { unit.trim() };
        // The search goes on from the last unit, so they come largest first and once each.
        let (_, millis) = units.find(|(name, _)| *name == unit).ok_or_else(malformed)?;
        seconds += number.parse::<f64>().map_err(|_| malformed())? * *millis as f64 / 1000.0;
        rest = tail;
        if rest.is_empty() {
            break;
        }
    }
    if seconds > MAX_DURATION.as_secs_f64() {
        return Err(bad("the longest is 3650d"));
    }
    // Zero means "no timeout", so a tiny duration must not round down to it.
    Ok(Duration::from_secs_f64(seconds).max(Duration::from_nanos(u64::from(seconds > 0.0))))
}

/// The two largest units, in the form that [`parse_duration`] reads.
pub fn format_duration(duration: Duration) -> String {
    let (millis, seconds) = (duration.as_millis(), duration.as_secs());
    let pair = |large: u64, large_unit: &str, small: u64, small_unit: &str| match small {
        0 => format!("{large}{large_unit}"),
        _ => format!("{large}{large_unit}{small}{small_unit}"),
    };
    match seconds {
        0 => format!("{millis}ms"),
        1..10 if millis % 1000 >= 100 => format!("{seconds}.{}s", millis % 1000 / 100),
        1..60 => format!("{seconds}s"),
        60..3600 => pair(seconds / 60, "m", seconds % 60, "s"),
        3600..86_400 => pair(seconds / 3600, "h", seconds % 3600 / 60, "m"),
        _ => pair(seconds / 86_400, "d", seconds % 86_400 / 3600, "h"),
    }
}

/// A wall-clock time, shown in UTC to the millisecond. No timer depends on one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(extend("format" = "date-time")))]
#[serde(try_from = "String")]
pub struct Timestamp(Duration);

impl Timestamp {
    /// The one reading of the outside world in `model`. No decision there calls it.
    #[doc(hidden)]
    pub fn now() -> Self {
        Self::at(SystemTime::now())
    }

    /// A time before 1970 is taken as its start.
    #[doc(hidden)]
    pub fn at(time: SystemTime) -> Self {
        let exact = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self(Duration::new(exact.as_secs(), exact.subsec_millis() * 1_000_000))
    }

    #[doc(hidden)]
    pub fn plus(self, duration: Duration) -> Self {
        Self::at(SystemTime::from(self) + duration)
    }

    #[doc(hidden)]
    pub fn minus(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(duration))
    }

    /// Zero if `earlier` is later, as it can be after the clock was stepped.
    #[doc(hidden)]
    pub fn since(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        Self::UNIX_EPOCH + time.0
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let millis = self.0.as_millis().try_into().unwrap_or(i64::MAX);
        write!(out, "{:.3}", jiff::Timestamp::from_millisecond(millis).unwrap_or(jiff::Timestamp::MAX))
    }
}

impl TryFrom<String> for Timestamp {
    type Error = Error;

    /// Reads an RFC 3339 time.
    fn try_from(text: String) -> Result<Self> {
        let time: jiff::Timestamp =
            text.parse().map_err(|_| Error::usage(format!("'{}' is not a time", printable(&text))))?;
        Ok(Self(Duration::from_millis(time.as_millisecond().try_into().unwrap_or(0))))
    }
}

impl Serialize for Timestamp {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn durations_are_read_as_written() {
        for (text, millis) in [
            ("500ms", 500),
            ("30s", 30_000),
            ("1h30m", 5_400_000),
            ("0.5", 500),
            ("0", 0),
            ("1.5m", 90_000),
            ("1m 5s", 65_000),
        ] {
            assert_eq!(parse_duration(text).unwrap(), Duration::from_millis(millis), "{text}");
        }
        assert!(!parse_duration("0.0000000000001").unwrap().is_zero());
    }

    #[test]
    fn a_doubtful_duration_is_refused() {
        for text in ["", "s", "-1", "1h30", "5x", "1s1s", "1s1m", "1e3", "inf", "nan", "1..2", "1,5", "99999d", "1 2"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_timestamp_always_has_three_decimals() {
        let time = Timestamp::at(SystemTime::UNIX_EPOCH + Duration::from_micros(1_000_120_999));
        assert_eq!(time.to_string(), "1970-01-01T00:16:40.120Z");
    }

    proptest! {
        #![proptest_config(tenure_sys::testing::seeded(512))]

        #[test]
        fn parsing_never_panics(text in "[0-9.dhms é-]{0,24}") {
            prop_assert!(parse_duration(&text).ok().is_none_or(|duration| duration <= MAX_DURATION));
        }

        #[test]
        fn a_formatted_duration_reads_back_close(millis in 0u64..10_000_000_000) {
            let exact = Duration::from_millis(millis);
            let read = parse_duration(&format_duration(exact)).unwrap();
            prop_assert!(exact.abs_diff(read) <= exact / 10);
        }
    }
}
