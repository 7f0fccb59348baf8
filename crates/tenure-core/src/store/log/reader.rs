//! Reading a log onwards, through rotations.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tenure_sys::files;

use super::times::TimesReader;
use super::{CUT, NEWER, OLDER};

#[derive(Default)]
pub(crate) struct TimedOutput {
    pub bytes: Vec<u8>,
    /// Each is an index of `bytes`, and when the lines from there on were written. `None` is a time that is not known.
    /// The lines before the first were written together with the last of the read before.
    pub times: Vec<(usize, Option<SystemTime>)>,
}

pub(crate) struct LogReader {
    folder: PathBuf,
    current: OpenFile,
}

/// One of a log's two files.
struct OpenFile {
    file: File,
    offset: u64,
    times: TimesReader,
}

impl OpenFile {
    fn new(folder: &Path, file: File) -> io::Result<Self> {
        Ok(Self { times: TimesReader::open(folder, &file)?, file, offset: 0 })
    }

    fn read_into(&mut self, output: &mut TimedOutput, with_times: bool) -> io::Result<()> {
        let start = output.bytes.len();
        let length = self.file.read_to_end(&mut output.bytes)?;
        if with_times && length > 0 {
            if self.offset == 0 {
                // The last time of the file before does not hold for this one.
                output.times.push((start, None));
            }
            for (index, time) in self.times.changes_in(self.offset, &output.bytes[start..]) {
                output.times.push((start + index, time));
            }
        }
        self.offset += length as u64;
        Ok(())
    }
}

impl LogReader {
    pub fn from_start(folder: impl AsRef<Path>) -> io::Result<Self> {
        let path = folder.as_ref();
        // The newer file may become the older one between the first two tries.
        let open = |name| File::open(path.join(name));
        let file = open(OLDER).or_else(|_| open(NEWER)).or_else(|_| open(OLDER))?;
        Ok(Self { folder: path.into(), current: OpenFile::new(path, file)? })
    }

    pub fn from_end(folder: impl AsRef<Path>) -> io::Result<Self> {
        let path = folder.as_ref();
        let mut current = OpenFile::new(path, File::open(path.join(NEWER))?)?;
        current.offset = current.file.seek(SeekFrom::End(0))?;
        Ok(Self { folder: path.into(), current })
    }

    pub fn was_cut(&self) -> bool {
        self.folder.join(CUT).exists()
    }

    /// What has been written since the last call: at most three files' worth.
    pub fn read_new(&mut self) -> io::Result<Vec<u8>> {
        Ok(self.read(false)?.bytes)
    }

    pub fn read_new_with_times(&mut self) -> io::Result<TimedOutput> {
        self.read(true)
    }

    fn read(&mut self, with_times: bool) -> io::Result<TimedOutput> {
        let mut output = TimedOutput::default();
        // The current file is opened before the read. If it is not ours, then ours has been rotated and is complete.
        let newer = File::open(self.folder.join(NEWER)).and_then(|file| OpenFile::new(&self.folder, file));
        self.current.read_into(&mut output, with_times)?;
        let ours = &self.current.file;
        if let Ok(newer) = newer
            && files::id(&newer.file).ok() != Some(files::id(ours)?)
        {
            if files::is_removed(ours, &ours.metadata()?, &self.folder.join(OLDER)) {
                // The log was rotated at least twice since the last read.
                output.bytes.extend_from_slice(b"\ntenure: output may be cut here: it came faster than it was read\n");
                if let Ok(older) = File::open(self.folder.join(OLDER))
                    && files::id(&older).ok() != files::id(&newer.file).ok()
                {
                    OpenFile::new(&self.folder, older)?.read_into(&mut output, with_times)?;
                }
            }
            self.current = newer;
            self.current.read_into(&mut output, with_times)?;
        }
        Ok(output)
    }
}
