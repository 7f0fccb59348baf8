//! Which address reaches which listener.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use tenure_sys::sockets::Listener;

/// Whether a connection to `target` can arrive at this listener.
pub(crate) fn accepts(listener: &Listener, target: SocketAddr) -> bool {
    let bound = listener.address.ip();
    let by_wildcard = bound.is_unspecified() && (bound.is_ipv4() == target.is_ipv4() || listener.dual_stack);
    listener.address.port() == target.port() && (bound == target.ip() || by_wildcard)
}

/// A literal address for one of `own` on `port`: IPv4 loopback first, and one that no `foreign`
/// listener shares if there is any. `localhost` would not do, since it may mean either family.
pub(crate) fn best(own: &[Listener], foreign: &[Listener], port: u16) -> Option<SocketAddr> {
    let loopbacks = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()];
    let bound = own.iter().map(|listener| listener.address.ip()).filter(|ip| !ip.is_unspecified());
    let candidates = loopbacks.into_iter().chain(bound).map(|ip| SocketAddr::new(ip, port));
    let reaches = |listeners: &[Listener], target| listeners.iter().any(|listener| accepts(listener, target));
    candidates.filter(|target| reaches(own, *target)).min_by_key(|target| reaches(foreign, *target))
}

#[cfg(test)]
pub(crate) fn listener(address: &str, dual_stack: bool) -> Listener {
    Listener { address: address.parse().unwrap(), inode: 0, user: 0, cgroup: None, dual_stack }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn best_of(own: Listener, foreign: &[Listener]) -> Option<String> {
        best(&[own], foreign, 80).map(|address| format!("http://{address}"))
    }

    #[test]
    fn a_wildcard_is_reached_on_loopback() {
        assert_eq!(best_of(listener("0.0.0.0:80", false), &[]).unwrap(), "http://127.0.0.1:80");
        assert_eq!(best_of(listener("[::]:80", true), &[]).unwrap(), "http://127.0.0.1:80");
        assert_eq!(best_of(listener("[::]:80", false), &[]).unwrap(), "http://[::1]:80");
        assert_eq!(best_of(listener("127.0.0.2:80", false), &[]).unwrap(), "http://127.0.0.2:80");
        assert_eq!(best_of(listener("0.0.0.0:81", false), &[]), None);
    }

    #[test]
    fn an_address_that_a_stranger_shares_comes_last() {
        let stranger = [listener("127.0.0.1:80", false)];
        assert_eq!(best_of(listener("[::]:80", true), &stranger).unwrap(), "http://[::1]:80");
        assert_eq!(best_of(listener("127.0.0.1:80", false), &stranger).unwrap(), "http://127.0.0.1:80");
    }
}
