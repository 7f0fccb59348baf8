//! Copies the relay's standard streams to and from the container's.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::thread;

use tenure_sys::log::LogFailure;
use tenure_sys::{debug, process};

use super::background::Background;
use super::frames::{Origin, take_frames};
use crate::backend::container::copy::{copy_without_splice, duplicate, write_blocking};
use crate::model::signal::Signal;

/// Copies in threads, so that a reader who is slow holds up no signal. Returns the copying of the output, which ends
/// after the container.
pub(super) fn connect(attached: BufReader<UnixStream>) -> io::Result<Background> {
    let mut input = attached.get_ref().try_clone()?;
    thread::Builder::new().spawn(move || {
        copy_without_splice(&mut io::stdin(), &mut input).log_failure();
        input.shutdown(Shutdown::Write).log_failure();
    })?;
    Background::start(move || copy_output(attached))
}

/// Copies frames to this process's stdout and stderr, until they end. An error says why some could not be written.
pub(super) fn copy_output(frames: impl Read) -> io::Result<()> {
    let sinks = [duplicate(io::stdout()).log_failure(), duplicate(io::stderr()).log_failure()];
    // The command learns of a closed pipe as it would outside, when the relay passes this on.
    let on_closed = || {
        process::signal_child(process::own_pid(), Signal::PIPE).log_failure();
    };
    split_frames(frames, sinks, on_closed)
}

/// It reads on after a write has failed, so that the container is not held up. A reader that has gone wants no more,
/// so that is no failure.
fn split_frames(mut frames: impl Read, sinks: [Option<File>; 2], on_closed: impl Fn()) -> io::Result<()> {
    let [mut stdout, mut stderr] = sinks;
    let (mut buffer, mut unread) = (vec![0; 64 * 1024], Vec::new());
    let mut written = Ok(());
    loop {
        match frames.read(&mut buffer) {
            Ok(0) => return written,
            Ok(length) => unread.extend_from_slice(&buffer[..length]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            // The engine resets the socket if it closes that with input unread. All of its output has been read by then.
            Err(error) => {
                debug!("cannot read the container's output: {error}");
                return written;
            }
        }
        take_frames(&mut unread, |origin, data| {
            let Some(sink) = (if origin == Origin::Stdout { &mut stdout } else { &mut stderr }) else { return };
            match write_blocking(sink, data) {
                Ok(()) => {}
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => on_closed(),
                Err(error) => written = Err(error),
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use tenure_sys::fd;

    use super::*;

    const FRAMES: &[u8] = b"\x01\0\0\0\0\0\0\x02ab\x02\0\0\0\0\0\0\x01x\x01\0\0\0\0\0\0\x01c";

    #[test]
    fn frames_go_to_their_own_streams_and_a_closed_one_does_not_stop_the_other() {
        let ((mut out, out_end), (_, closed)) = (fd::pipe().unwrap(), fd::pipe().unwrap());
        split_frames(FRAMES, [Some(out_end), Some(closed)], || {}).unwrap();
        assert_eq!(io::read_to_string(&mut out).unwrap(), "abc");
    }

    #[test]
    fn a_write_that_fails_is_reported_after_the_rest() {
        let ((mut out, out_end), read_only) = (fd::pipe().unwrap(), File::open("/dev/null").unwrap());
        assert!(split_frames(FRAMES, [Some(out_end), Some(read_only)], || {}).is_err());
        assert_eq!(io::read_to_string(&mut out).unwrap(), "abc");
    }
}
