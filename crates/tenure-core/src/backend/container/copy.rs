//! Reading and writing the caller's standard streams, which a relay shares with other processes.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;

use tenure_sys::fd;

/// `io::copy` would splice, which locks a pipe against its other users for as long as it waits.
/// Like its output, the caller's input may be set not to block.
pub(crate) fn copy_without_splice(from: &mut (impl Read + AsFd), to: &mut (impl Write + AsFd)) -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        match from.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => _ = fd::wait([Some(from.as_fd())], None)?,
            length => write_blocking(to, &buffer[..length?])?,
        }
    }
}

/// The caller's pipe may be set not to block, as Node's are.
pub(crate) fn write_blocking(sink: &mut (impl Write + AsFd), mut data: &[u8]) -> io::Result<()> {
    while !data.is_empty() {
        match sink.write(data) {
            Ok(written) => data = &data[written..],
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                fd::is_writable(&*sink, std::time::Duration::from_secs(60));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Writes to a duplicate are not buffered.
pub(crate) fn duplicate(stream: impl AsFd) -> io::Result<File> {
    Ok(stream.as_fd().try_clone_to_owned()?.into())
}
