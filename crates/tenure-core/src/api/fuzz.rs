//! The fuzz targets for the URL of a probe, and for the system's files that a private network reads.

use tenure_sys::testing::Target;

use super::probe::LocalUrl;
use crate::model::network::loopback_name_servers;

pub(crate) const PROBED_URL: Target = Target {
    name: "values",
    seeds: &["http://web.localhost:8080/a?b=1", "http://[::1]/"],
    check: |input, _| {
        let Ok(url) = String::from_utf8_lossy(input).parse::<LocalUrl>() else { return };
        assert!(!url.addresses.is_empty() && url.addresses.iter().all(|address| address.ip().is_loopback()));
    },
};

pub(crate) const SSH_CONFIG: Target = Target {
    name: "system",
    seeds: &["Host *\n  Include=\"/etc/ssh/a.d/*.conf\" b # note\n", "# note\nnameserver 127.0.0.53\nnameserver ::1\n"],
    check: |input, _| {
        let text = &String::from_utf8_lossy(input);
        let commented = format!("#{}", text.replace('\n', "\n#"));
        assert!(loopback_name_servers(text).iter().all(|server| server.is_loopback()));
        assert!(loopback_name_servers(&commented).is_empty());
        super::network::holder::ssh::include_patterns(text);
        assert!(super::network::holder::ssh::include_patterns(&commented).is_empty());
    },
};

#[test]
fn the_seeds_pass() {
    PROBED_URL.check_seeds();
    SSH_CONFIG.check_seeds();
}
