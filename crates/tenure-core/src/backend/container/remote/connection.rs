//! One connection to an init, whatever carries it.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use tenure_sys::clock;

use crate::backend::container::link::{Greeting, PROTOCOL};
use crate::backend::container::streams::Streams;
use crate::model::teardown::Time;
use crate::wire;

const MAX_GREETING: usize = 4096;

/// A stream of bytes to and from init. None of this blocks.
pub(crate) trait Connection {
    /// Adds all that has arrived to `output`. It does so even if it then finds the connection broken.
    fn read(&mut self, output: &mut Vec<u8>) -> io::Result<()>;

    /// Sends as much as the connection takes, and returns how much that was.
    fn write(&mut self, input: &[u8]) -> io::Result<usize>;

    /// The descriptor to wait on, and whether [`Self::write`] has more to do once that is writable.
    fn interest(&self) -> (BorrowedFd<'_>, bool);
}

/// Waits until there is something to do on the connection. It is an error once `until` has come.
pub(crate) fn wait(connection: &impl Connection, until: Time) -> io::Result<()> {
    Streams::default().wait(&[connection.interest()], time_left(until)?)
}

pub(crate) fn time_left(until: Time) -> io::Result<Duration> {
    until.checked_sub(clock::awake()).filter(|left| !left.is_zero()).ok_or_else(|| io::ErrorKind::TimedOut.into())
}

/// Returns the greeting that opens a connection, and what came after it. An init of another release is refused.
pub(crate) fn read_greeting(connection: &mut impl Connection, until: Time) -> io::Result<(Greeting, Vec<u8>)> {
    let (line, rest) = read_line(connection, until)?;
    match wire::decode::<Greeting>(&line) {
        Ok(greeting) if greeting.protocol == PROTOCOL => Ok((greeting, rest)),
        _ => Err(io::Error::other("it is of another release, so build the --init-image from this one")),
    }
}

fn read_line(connection: &mut impl Connection, until: Time) -> io::Result<(Vec<u8>, Vec<u8>)> {
    let mut line = Vec::new();
    loop {
        connection.read(&mut line)?;
        if let Some(end) = line.iter().position(|byte| *byte == b'\n') {
            let rest = line.split_off(end + 1);
            return Ok((line, rest));
        } else if line.len() > MAX_GREETING {
            return Err(io::Error::other("what it has sent is not a greeting"));
        }
        wait(connection, until)?;
    }
}

#[test]
fn only_an_init_of_this_protocol_is_accepted() {
    use std::io::Write;
    let greeted_with = |bytes: &[u8]| {
        let (near, mut far) = std::os::unix::net::UnixStream::pair().unwrap();
        far.write_all(&[bytes, b"rest"].concat()).unwrap();
        read_greeting(&mut super::socket::Socket::new(near).unwrap(), Time::ZERO)
    };
    let (greeting, rest) = greeted_with(&Greeting::line("pod".into()).unwrap()).unwrap();
    assert_eq!((greeting.pod_uid.as_str(), rest.as_slice()), ("pod", &b"rest"[..]));
    let newer = wire::encode(&Greeting { protocol: PROTOCOL + 1, pod_uid: String::new() }).unwrap();
    assert!(greeted_with(&newer).is_err() && greeted_with(b"sh: not found\n").is_err());
}
