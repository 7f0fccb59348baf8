//! The fuzz targets for a cgroup's files, and for the frames between a container's relay and init.

use std::fs;
use std::os::unix::fs::symlink;

use tenure_sys::testing::Target;

use super::cgroup::{cgroupfs, controllers};
use super::container::link::{Link, Message};
use super::container::streams::Stream;
#[cfg(fuzzing)]
pub(crate) use super::{docker::compose_fuzz as compose, docker::fuzz as docker, kubernetes::fuzz as kubernetes};

/// The input is the text of each of the files. The folder is an ordinary one.
pub(crate) const CGROUP: Target = Target {
    name: "system",
    seeds: &["populated 0\nfrozen 0\n", "max 3\noom 1\noom_kill 2\n", "50000 100000\n", "7\n0\n9\n"],
    check: |input, folder| {
        let cgroup = folder.join("cgroup");
        if fs::create_dir(&cgroup).is_ok() {
            for name in ["cgroup.procs", "cpu.max", "memory.max", "memory.events", "pids.events"] {
                symlink("cgroup.events", cgroup.join(name)).unwrap();
            }
        }
        fs::write(cgroup.join("cgroup.events"), input).unwrap();
        _ = (controllers::limits(&cgroup), controllers::cap_counts(&cgroup));
        assert!(cgroupfs::is_populated(&cgroup) || input.starts_with(b"populated 0"), "a false proof of cleanup");
        assert!(cgroupfs::processes(&cgroup).iter().all(|pid| *pid > 0), "a signal would go to a whole group");
    },
};

pub(crate) const LINK: Target = Target {
    name: "messages",
    seeds: &[concat!(
        "\0\0\0\0\0\0\0\x01\0\0\0\x11\0\0\0\x02{\"Data\":\"Output\"}ab",
        "\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\0",
        "\0\0\0\0\0\0\0\x02\0\0\0\x0a\0\0\0\0\"Finished\"",
    )],
    check: |input, _| {
        assert_eq!(received(input, input.len() / 7 + 1), received(input, usize::MAX));
        as_a_stream(input);
    },
};

/// The messages, whether the frames were valid, and whether they have acknowledged the link's own message.
fn received(input: &[u8], read_size: usize) -> (String, bool, bool) {
    let (mut link, mut messages) = (Link::default(), Vec::new());
    link.send(&Message::Finished);
    let is_valid = input.chunks(read_size).all(|read| link.receive(read, &mut messages).is_ok());
    (format!("{messages:?}"), is_valid, link.is_acknowledged())
}

/// Any bytes arrive exactly once, although the connection breaks.
fn as_a_stream(data: &[u8]) {
    let (mut sender, mut receiver, mut messages) = (Link::default(), Link::default(), Vec::new());
    sender.send(&Message::Data(Stream::Output, data.into()));
    sender.send(&Message::Finished);
    let cut = data.iter().map(|byte| usize::from(*byte)).sum::<usize>() % (sender.outgoing.len() + 1);
    receiver.receive(&sender.outgoing[..cut], &mut messages).unwrap();
    sender.restart();
    receiver.restart();
    receiver.receive(&sender.outgoing, &mut messages).unwrap();
    assert!(matches!(&messages[..], [Message::Data(Stream::Output, arrived), Message::Finished] if arrived == data));
}

#[test]
fn the_seeds_pass() {
    CGROUP.check_seeds();
    LINK.check_seeds();
}
