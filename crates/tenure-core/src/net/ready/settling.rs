//! Which listener of a starting service is its server's, and from when on that can be believed.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::POLL_INTERVAL;
use crate::net::address;
use crate::net::view::View;

/// A port other than the offered one counts only after the listeners have stayed the same for this long. A server that
/// ignores the offered port may open a debugger's port before its own.
const SETTLE: Duration = Duration::from_millis(750);
/// Ephemeral listeners are mostly internal, so they count only when nothing else comes.
const SETTLE_EPHEMERAL: Duration = Duration::from_secs(3);
/// The default debugger ports of Node, debugpy, the JVM and Delve. Like ephemeral ports, they count only when nothing
/// else comes.
const DEBUGGER_PORTS: [u16; 4] = [9229, 5678, 5005, 2345];
/// How long a process that never sleeps must hold a wildcard listener before that counts as more than a test of the
/// port.
const SETTLE_BUSY: Duration = Duration::from_millis(100);

/// The service's address, given that its listeners have not changed for `steady`.
pub(super) fn address(
    view: &View,
    offered: u16,
    strict: bool,
    steady: Duration,
    ephemeral: &RangeInclusive<u16>,
) -> Option<SocketAddr> {
    let at = |port| address::best(&view.own, &view.foreign, port);
    let is_settled = |port: &u16| {
        if ephemeral.contains(port) || DEBUGGER_PORTS.contains(port) {
            return steady >= SETTLE_EPHEMERAL;
        }
        // Vite and others count upwards from a port that is taken.
        steady >= SETTLE || (view.is_taken(offered) && (offered..offered.saturating_add(100)).contains(port))
    };
    if let Some(address) = at(offered) {
        return Some(address);
    }
    if strict {
        return None;
    }
    at(view.own.iter().map(|listener| listener.address.port()).filter(is_settled).min()?)
}

/// Whether a listener has lasted long enough to be the server's real one. Vite and others listen on the wildcard for an
/// instant, to learn whether a port is free. On a loaded machine that instant can span two polls, but the process does
/// not sleep during it.
pub(super) fn is_lasting(steady: Duration, busy: bool) -> bool {
    steady >= if busy { SETTLE_BUSY } else { POLL_INTERVAL }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::address::listener;

    fn port(own: &[u16], foreign: &[u16], strict: bool, steady_millis: u64) -> Option<u16> {
        let listeners =
            |ports: &[u16]| ports.iter().map(|port| listener(&format!("127.0.0.1:{port}"), false)).collect();
        let view = View { own: listeners(own), foreign: listeners(foreign), ..View::default() };
        address(&view, 3000, strict, Duration::from_millis(steady_millis), &(32_768..=60_999))
            .map(|address| address.port())
    }

    #[test]
    fn a_listener_that_was_seen_briefly_may_be_a_trial() {
        assert!(!is_lasting(Duration::ZERO, false) && !is_lasting(POLL_INTERVAL, true));
        assert!(is_lasting(POLL_INTERVAL, false) && is_lasting(SETTLE_BUSY, true));
    }

    #[test]
    fn a_foreign_listener_is_never_the_address() {
        assert_eq!(port(&[], &[3000], false, 60_000), None);
    }

    #[test]
    fn the_offered_port_wins_and_another_has_to_settle() {
        assert_eq!(port(&[229, 3000], &[], false, 0), Some(3000));
        assert_eq!(port(&[5173], &[], false, 0), None);
        assert_eq!(port(&[9229], &[], false, 1000), None);
        assert_eq!(port(&[5173, 40_000], &[], false, 1000), Some(5173));
        assert_eq!(port(&[40_000], &[], false, 1000), None);
        assert_eq!(port(&[40_000], &[], false, 3000), Some(40_000));
    }

    #[test]
    fn the_next_port_counts_at_once_unless_the_port_is_strict() {
        assert_eq!(port(&[3001], &[3000], false, 0), Some(3001));
        assert_eq!(port(&[3001], &[3000], true, 60_000), None);
    }
}
