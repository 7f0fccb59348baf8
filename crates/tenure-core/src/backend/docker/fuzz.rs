//! The fuzz targets for what an engine sends: the head of an answer, a container's description, and frames of output.

use serde_json::Value;
use tenure_sys::testing::Target;

use super::describe::{self, Overrides};
use super::engine::http::read_head;
use super::frames::{Origin, take_frames};
use crate::model::time::MAX_DURATION;

pub(crate) const HEAD: Target = Target {
    name: "http",
    seeds: &["HTTP/1.0 200 OK\r\nApi-Version: 1.41\r\n\r\nOK"],
    check: |input, _| {
        let mut body = input;
        if read_head(&mut body).is_ok() {
            let head = &input[..input.len() - body.len()];
            assert!(head.ends_with(b"\n\r\n") || head.ends_with(b"\n\n"), "the body would start elsewhere");
            assert!(read_head(&mut &head[..head.len() - 1]).is_err(), "a head that was cut short was taken");
        }
    },
};

pub(crate) const INSPECTED: Target = Target {
    name: "containers",
    seeds: &[
        r#"{"HostConfig":{"Memory":9,"MemorySwap":9,"PidsLimit":5,"CpuQuota":50000,"CpuPeriod":100000,"NetworkMode":"host"},
            "Config":{"StopSignal":"SIGINT","StopTimeout":5,"ExposedPorts":{"80/tcp":{}},"Entrypoint":["a"],"Cmd":["b"]},
            "NetworkSettings":{"Ports":{"80/tcp":[{"HostIp":"127.0.0.1","HostPort":"8080"}],"53/udp":null}}}"#,
    ],
    check: |input, _| {
        let Ok(inspected) = &serde_json::from_slice::<Value>(input) else { return };
        _ = (describe::limits(inspected, true), describe::published(inspected), describe::first_exposed(inspected));
        _ = (describe::shares_network(inspected), describe::own_command(inspected, Overrides::default()));
        assert!(describe::stop_timeout(inspected) <= Some(MAX_DURATION));
    },
};

pub(crate) const FRAMES: Target = Target {
    name: "messages",
    seeds: &["\x01\0\0\0\0\0\0\x02ab\x02\0\0\0\0\0\0\x01x\x01\0\0\0\0\0\0\x09c"],
    check: |input, _| assert_eq!(frames_in(input, input.len() / 7 + 1), frames_in(input, usize::MAX)),
};

fn frames_in(input: &[u8], read_size: usize) -> Vec<(Origin, Vec<u8>)> {
    let (mut unread, mut frames) = (Vec::new(), Vec::new());
    for read in input.chunks(read_size) {
        unread.extend_from_slice(read);
        take_frames(&mut unread, |origin, data| frames.push((origin, data.to_vec())));
    }
    let taken: usize = frames.iter().map(|(_, data)| 8 + data.len()).sum();
    assert_eq!(unread, input[taken..], "bytes were lost");
    frames
}

#[test]
fn the_seeds_pass() {
    for target in [HEAD, INSPECTED, FRAMES] {
        target.check_seeds();
    }
}
