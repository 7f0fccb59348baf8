//! Who holds a listening socket.

use std::{fs, io};

use super::procs::Process;

const LISTEN: &str = "0A";

/// Those of `candidates` that hold a socket listening on this IPv4 port.
pub fn holders(port: u16, mut candidates: Vec<Process>) -> io::Result<Vec<Process>> {
    // The kernel writes the table a page at a time, and skips a line when another socket closes in
    // between. A second reading makes up for that.
    let mut sockets = Vec::new();
    for _ in 0..2 {
        sockets.extend(listeners(&fs::read_to_string("/proc/self/net/tcp")?, port));
    }
    candidates.retain(|process| {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", process.pid));
        let mut targets =
            descriptors.into_iter().flatten().flatten().filter_map(|entry| fs::read_link(entry.path()).ok());
        targets.any(|target| sockets.iter().any(|socket| target.as_os_str() == &**socket))
    });
    Ok(candidates)
}

/// The port's listeners, spelled as a descriptor's link target.
fn listeners(table: &str, port: u16) -> Vec<String> {
    let suffix = format!(":{port:04X}");
    let listener = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, LISTEN, _, _, _, _, _, inode, ..] if local.ends_with(&suffix) => {
            Some(format!("socket:[{inode}]"))
        }
        _ => None,
    };
    table.lines().filter_map(listener).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_listener_holds_a_port() {
        let table = "0: 0100007F:0050 00000000:0000 0A 0:0 0:0 0 0 0 11 1\n\
                     1: 0100007F:0050 0100007F:9000 01 0:0 0:0 0 0 0 12 1\n\
                     2: 0100007F:0051 00000000:0000 0A 0:0 0:0 0 0 0 13 1";
        assert_eq!(listeners(table, 80), ["socket:[11]"]);
    }
}
