//! Copies the relay's standard streams to and from the container's.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::thread;

use tenure_sys::log::LogFailure;
use tenure_sys::{fd, process};

use crate::backend::container::copy::{copy_without_splice, duplicate, write_blocking};
use crate::model::signal::Signal;

/// Copies in threads, so that a reader who is slow holds up no signal. The returned pipe ends
/// when the output has, which is after the container.
pub(super) fn connect(attached: BufReader<UnixStream>) -> io::Result<File> {
    let (finished, unfinished) = fd::pipe()?;
    let mut input = attached.get_ref().try_clone()?;
    thread::Builder::new().spawn(move || {
        copy_without_splice(&mut io::stdin(), &mut input).log_failure();
        input.shutdown(Shutdown::Write).log_failure();
    })?;
    thread::Builder::new().spawn(move || {
        copy_output(attached);
        drop(unfinished);
    })?;
    Ok(finished)
}

/// Copies frames to this process's stdout and stderr, until they end.
pub(super) fn copy_output(frames: impl Read) {
    let sinks = [duplicate(io::stdout()).log_failure(), duplicate(io::stderr()).log_failure()];
    // The command learns of a closed pipe as it would outside, when the relay passes this on.
    let on_closed = || {
        process::signal_child(process::own_pid(), Signal::PIPE).log_failure();
    };
    // The end of the stream is the ordinary way for this to return.
    if let Err(error) = split_frames(frames, sinks, on_closed)
        && error.kind() != io::ErrorKind::UnexpectedEof
    {
        tenure_sys::debug!("cannot read the container's output: {error}");
    }
}

/// A frame is a byte for the stream (1 or 2), three of padding, four of length, and the data.
fn split_frames(
    mut frames: impl Read,
    mut sinks: [Option<impl Write + AsFd>; 2],
    on_closed: impl Fn(),
) -> io::Result<()> {
    let (mut head, mut buffer) = ([0; 8], vec![0; 64 * 1024]);
    loop {
        frames.read_exact(&mut head)?;
        let [stream, _, _, _, length @ ..] = head;
        let mut left = u32::from_be_bytes(length) as usize;
        while left > 0 {
            let data = &mut buffer[..left.min(64 * 1024)];
            frames.read_exact(data)?;
            left -= data.len();
            if let Some(sink) = &mut sinks[usize::from(stream != 1)]
                && let Err(error) = write_blocking(sink, data)
                && error.kind() == io::ErrorKind::BrokenPipe
            {
                on_closed();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_go_to_their_own_streams_and_a_closed_one_does_not_stop_the_other() {
        let ((mut out, out_end), (_, closed)) = (fd::pipe().unwrap(), fd::pipe().unwrap());
        let frames = b"\x01\0\0\0\0\0\0\x02ab\x02\0\0\0\0\0\0\x01x\x01\0\0\0\0\0\0\x01c";
        let _ = split_frames(&frames[..], [Some(out_end), Some(closed)], || {});
        assert_eq!(io::read_to_string(&mut out).unwrap(), "abc");
    }
}
