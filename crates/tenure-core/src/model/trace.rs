//! A workload's place in a distributed trace, as W3C Trace Context writes it.

use serde::{Deserialize, Serialize};

use super::names::{Id, stable_hash};

pub(crate) const VARIABLE: &str = "TRACEPARENT";
/// "Sampled" and "random trace id". Any other flag must be cleared by one who does not know it.
const KNOWN_FLAGS: u8 = 0b11;

/// The trace that a workload joined. Ids are in lower-case hexadecimal.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Trace {
    /// The caller's trace.
    pub trace_id: String,
    /// The workload's own span, which its command is given as the parent.
    pub span_id: String,
    /// The caller's span.
    pub parent_span_id: String,
    /// The caller's trace flags.
    pub flags: u8,
}

impl Trace {
    /// `None` if `traceparent` is not valid.
    #[doc(hidden)]
    pub fn join(traceparent: &str, workload: &Id) -> Option<Self> {
        let mut fields = traceparent.trim().split('-');
        let mut hex = |length| fields.next().filter(|field| is_hex(field, length));
        let (version, trace_id, parent, flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
        // A later version may add fields.
        let well_formed = version != "ff" && (version != "00" || fields.next().is_none());
        if !(well_formed && is_id(trace_id, 32) && is_id(parent, 16)) {
            return None;
        }
        Some(Self {
            trace_id: trace_id.into(),
            span_id: span_id(workload, 0),
            parent_span_id: parent.into(),
            flags: u8::from_str_radix(flags, 16).ok()? & KNOWN_FLAGS,
        })
    }

    /// The command's `TRACEPARENT`.
    pub(crate) fn traceparent(&self) -> String {
        format!("00-{}-{}-{:02x}", self.trace_id, self.span_id, self.flags)
    }

    /// One bad id from a damaged journal would make a collector refuse the whole batch.
    #[doc(hidden)]
    pub fn is_valid(&self) -> bool {
        is_id(&self.trace_id, 32) && is_id(&self.span_id, 16) && is_id(&self.parent_span_id, 16)
    }
}

/// The span of a workload (0) or of one of its attempts. It follows from the workload's id, so a
/// record that is sent twice gives the same span twice.
pub fn span_id(workload: &Id, attempt: usize) -> String {
    format!("{:016x}", stable_hash(format!("{attempt}/{workload}").bytes()).max(1))
}

/// The trace of a workload that joined none.
pub fn own_trace_id(workload: &Id) -> String {
    format!("{:016x}{}", stable_hash(workload.as_str().bytes()), span_id(workload, 0))
}

fn is_hex(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

fn is_id(text: &str, length: usize) -> bool {
    is_hex(text, length) && text.bytes().any(|byte| byte != b'0')
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRACE: &str = "0123456789abcdef0123456789abcdef";
    const SPAN: &str = "00000000000000a1";

    #[test]
    fn only_a_valid_parent_is_joined() {
        let id = Id::from_random(7);
        let join = |text: String| Trace::join(&text, &id).map(|trace| trace.traceparent());
        let own = span_id(&id, 0);
        assert_eq!(join(format!("00-{TRACE}-{SPAN}-00")), Some(format!("00-{TRACE}-{own}-00")));
        assert_eq!(join(format!("01-{TRACE}-{SPAN}-f1-more")), Some(format!("00-{TRACE}-{own}-01")));
        for wrong in [
            String::new(),
            format!("ff-{TRACE}-{SPAN}-01"),
            format!("00-{TRACE}-{SPAN}-01-more"),
            format!("00-{TRACE}-{SPAN}"),
            format!("00-{}-{SPAN}-01", TRACE.to_uppercase()),
            format!("00-{:032}-{SPAN}-01", 0),
            format!("00-{TRACE}-{:016}-01", 0),
        ] {
            assert_eq!(join(wrong.clone()), None, "{wrong}");
        }
    }
}
