//! What a collector's answer means for the spans that it was sent.

use std::time::{Duration, SystemTime};

use http::Response;
use http::header::RETRY_AFTER;
use serde_json::Value;
use tenure_core::model::text::clip;

/// A longer `Retry-After` is taken for this.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

#[derive(Debug, PartialEq)]
pub(super) enum Answer {
    /// It has the spans, apart from this many that it has discarded, for that reason.
    Taken {
        discarded: u64,
        reason: String,
    },
    TooLarge(String),
    /// OTLP forbids sending these spans again.
    Refused(String),
    /// The spans are not at fault, and may be sent again.
    Unavailable {
        reason: String,
        retry_after: Option<Duration>,
    },
}

impl Answer {
    pub fn of(response: &Response<Vec<u8>>, now: SystemTime) -> Self {
        let (status, text) = (response.status(), String::from_utf8_lossy(response.body()));
        if status.is_success() {
            return Self::of_success(text.trim());
        }
        let reason = format!("it answered {status} {}", clip(text.trim(), 200)).trim_end().to_owned();
        match status.as_u16() {
            429 | 502..=504 => Self::Unavailable { reason, retry_after: retry_after(response, now) },
            // These are about the address or the credentials. Every batch would get the same, and so all be lost.
            ..400 | 401..=408 | 410 | 415 | 421 | 426 | 431 | 501 | 505 | 511 => Self::unavailable(reason),
            // Go's server and nginx answer so to plain HTTP on a port for TLS.
            400 if text.contains("HTTPS") => Self::unavailable(reason),
            413 => Self::TooLarge(reason),
            _ => Self::Refused(reason),
        }
    }

    pub fn unavailable(reason: String) -> Self {
        Self::Unavailable { reason, retry_after: None }
    }

    fn of_success(text: &str) -> Self {
        // Any web server can say 200, and the cursor must not move for that.
        let Ok(answer @ Value::Object(_)) = serde_json::from_str(if text.is_empty() { "{}" } else { text }) else {
            return Self::unavailable("its answer is not that of an OTLP collector".into());
        };
        let partial = &answer["partialSuccess"];
        let count = &partial["rejectedSpans"];
        Self::Taken {
            discarded: count.as_u64().or_else(|| count.as_str()?.parse().ok()).unwrap_or(0),
            reason: clip(partial["errorMessage"].as_str().unwrap_or_default(), 200).into(),
        }
    }
}

/// The header has a number of seconds, or a date.
fn retry_after(response: &Response<Vec<u8>>, now: SystemTime) -> Option<Duration> {
    let text = response.headers().get(RETRY_AFTER)?.to_str().ok()?;
    let wait = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(now).unwrap_or_default(),
    };
    Some(wait.min(LONGEST_WAIT))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(status: u16, retry_after: &str, body: &str) -> Answer {
        let response = Response::builder().status(status).header(RETRY_AFTER, retry_after).body(body.into());
        Answer::of(&response.unwrap(), SystemTime::UNIX_EPOCH + Duration::from_secs(10))
    }

    #[test]
    fn only_an_answer_about_the_batch_discards_it() {
        for status in [400, 422, 500] {
            assert!(matches!(answer(status, "", ""), Answer::Refused(_)), "{status}");
        }
        for status in [301, 401, 403, 404, 415, 429, 502, 503, 504] {
            assert!(matches!(answer(status, "", ""), Answer::Unavailable { retry_after: None, .. }), "{status}");
        }
        assert!(matches!(answer(400, "", "This port is for HTTPS."), Answer::Unavailable { .. }));
    }

    #[test]
    fn a_wait_is_in_seconds_or_until_a_date() {
        let (soon, past) = ("Thu, 01 Jan 1970 00:01:00 GMT", "Thu, 01 Jan 1970 00:00:01 GMT");
        for (text, seconds) in [("7", 7), (soon, 50), (past, 0), ("18446744073709551615", 3600)] {
            let Answer::Unavailable { retry_after, .. } = answer(429, text, "") else { panic!("{text}") };
            assert_eq!(retry_after, Some(Duration::from_secs(seconds)));
        }
    }
}
