//! `CreateProcess`, with the attributes that the standard library can't set.

use std::ffi::OsString;
use std::io;
use std::os::windows::io::{AsHandle, AsRawHandle, BorrowedHandle, OwnedHandle};
use std::path::Path;
use std::ptr::{null, null_mut};

use windows_sys::Win32::Foundation::{DUPLICATE_SAME_ACCESS, DuplicateHandle, ERROR_ACCESS_DENIED, HANDLE};
use windows_sys::Win32::System::Threading::*;

use super::command_line::Call;
use super::job::Job;
use super::{checked, is_error, owned, wide};
use crate::identity::Pid;
use crate::simulated::windows::NO_JOB_LIST;

#[derive(Default)]
pub(super) struct Options<'a> {
    pub flags: PROCESS_CREATION_FLAGS,
    /// The process is in it before it runs.
    pub job: Option<&'a Job>,
    /// The process is born as that one's child, and so in its jobs and not in ours.
    pub parent: Option<&'a OwnedHandle>,
    /// Input, output and error output. Without them it inherits no handle.
    pub streams: Option<[BorrowedHandle<'a>; 3]>,
    /// The numbered descriptors that the C runtime was given for this process go on to that one.
    pub with_descriptors: bool,
    pub variables: Option<&'a [(OsString, OsString)]>,
    pub folder: Option<&'a Path>,
}

/// A process that has run nothing yet. Dropping it terminates the process.
pub(super) struct Suspended {
    pub pid: Pid,
    pub process: OwnedHandle,
    thread: Option<OwnedHandle>,
}

impl Suspended {
    pub fn resume(&mut self) {
        if let Some(thread) = self.thread.take() {
            // If it was killed meanwhile, its exit status will say so.
            // SAFETY: the handle is open.
            unsafe { ResumeThread(thread.as_raw_handle()) };
        }
    }
}

impl Drop for Suspended {
    fn drop(&mut self) {
        if self.thread.is_some() {
            // SAFETY: the handle is open.
            unsafe { TerminateProcess(self.process.as_raw_handle(), 127) };
        }
    }
}

/// Copies a handle of one process into another. `None` is this process.
pub(super) fn duplicate(
    from: Option<&OwnedHandle>,
    handle: HANDLE,
    to: Option<&OwnedHandle>,
    inheritable: bool,
) -> io::Result<HANDLE> {
    let mut copy = null_mut();
    // SAFETY: the kernel checks `handle`, and leaves it open. `copy` outlives the call.
    unsafe {
        let [from, to] = [from, to].map(|process| process.map_or(GetCurrentProcess(), AsRawHandle::as_raw_handle));
        checked(DuplicateHandle(from, handle, to, &raw mut copy, 0, inheritable.into(), DUPLICATE_SAME_ACCESS))?;
    }
    Ok(copy)
}

/// A list of attributes that are each one handle. It points into the slice that it was made from.
struct Attributes<'a>(Vec<usize>, std::marker::PhantomData<&'a HANDLE>);

impl<'a> Attributes<'a> {
    fn new(handles: &'a [(u32, HANDLE)]) -> io::Result<Self> {
        let (count, mut size) = (handles.len().max(1) as u32, 0);
        // SAFETY: the first call only gives the size, and the second gets that much aligned room.
        // Each value is one handle, which outlives the list.
        unsafe {
            InitializeProcThreadAttributeList(null_mut(), count, 0, &raw mut size);
            let mut room = vec![0usize; size.div_ceil(size_of::<usize>())];
            checked(InitializeProcThreadAttributeList(room.as_mut_ptr().cast(), count, 0, &raw mut size))?;
            let mut list = Self(room, std::marker::PhantomData);
            for (key, handle) in handles {
                let (value, size) = (std::ptr::from_ref(handle).cast(), size_of::<HANDLE>());
                checked(UpdateProcThreadAttribute(list.pointer(), 0, *key as usize, value, size, null_mut(), null()))?;
            }
            Ok(list)
        }
    }

    fn pointer(&mut self) -> LPPROC_THREAD_ATTRIBUTE_LIST {
        self.0.as_mut_ptr().cast()
    }
}

impl Drop for Attributes<'_> {
    fn drop(&mut self) {
        // SAFETY: the list was initialised.
        unsafe { DeleteProcThreadAttributeList(self.pointer()) };
    }
}

fn environment_block(variables: &[(OsString, OsString)]) -> Vec<u16> {
    let mut sorted: Vec<_> = variables.iter().collect();
    sorted.sort_by_cached_key(|(name, _)| name.to_ascii_uppercase());
    let pairs = sorted.into_iter().map(|(name, value)| [name.as_os_str(), "=".as_ref(), value]);
    pairs.flat_map(|pair| wide(OsString::from_iter(pair))).chain([0, 0]).collect()
}

/// The C runtime's block is a count, and then a byte of flags and a handle for each. Git Bash and
/// Cygwin put their own there, which would make a command of theirs take itself for the shell's child.
fn lists_descriptors(block: &[u8]) -> bool {
    block.split_first_chunk().is_some_and(|(count, rest)| {
        (u32::from_ne_bytes(*count) as usize).checked_mul(1 + size_of::<HANDLE>()) == Some(rest.len())
    })
}

/// A process is born in its job where Windows allows that. It does not for some programs from the Microsoft Store, so
/// those join it while they are suspended. If this process is killed just before that, one stays suspended for good.
pub(super) fn create(call: &Call, options: &Options<'_>) -> io::Result<Suspended> {
    let Some(job) = options.job else { return create_in(None, call, options) };
    let suspended = match create_in(Some(job), call, options) {
        Err(error) if is_error(&error, ERROR_ACCESS_DENIED) => create_in(None, call, options)?,
        created => created?,
    };
    if !job.holds_handle(&suspended.process) {
        job.assign(&suspended.process)?;
    }
    Ok(suspended)
}

fn create_in(job: Option<&Job>, call: &Call, options: &Options<'_>) -> io::Result<Suspended> {
    if job.is_some() && NO_JOB_LIST.holds() {
        return Err(io::Error::from_raw_os_error(ERROR_ACCESS_DENIED.cast_signed()));
    }
    let handles = [
        options.parent.map(|parent| (PROC_THREAD_ATTRIBUTE_PARENT_PROCESS, parent.as_raw_handle())),
        job.map(|job| (PROC_THREAD_ATTRIBUTE_JOB_LIST, job.as_handle().as_raw_handle())),
    ];
    let handles: Vec<_> = handles.into_iter().flatten().collect();
    let mut attributes = Attributes::new(&handles)?;
    // A stream that this process lacks is lacking there too.
    let streams = options.streams.map_or([None, None, None], |streams| {
        let copy = |stream: BorrowedHandle<'_>| duplicate(None, stream.as_raw_handle(), None, true).ok();
        // SAFETY: the copy is a new handle of this process.
        streams.map(|stream| unsafe { owned(copy(stream)?) }.ok())
    });
    let mut startup = STARTUPINFOEXW { lpAttributeList: attributes.pointer(), ..Default::default() };
    let start = &mut startup.StartupInfo;
    (start.cb, start.dwFlags) = (size_of::<STARTUPINFOEXW>() as u32, STARTF_USESTDHANDLES);
    [start.hStdInput, start.hStdOutput, start.hStdError] =
        streams.each_ref().map(|stream| stream.as_ref().map_or(null_mut(), AsRawHandle::as_raw_handle));
    if options.with_descriptors {
        let mut own = STARTUPINFOW::default();
        // SAFETY: `own` outlives the call. It then points to nothing, or to that many bytes for good.
        let block = unsafe {
            GetStartupInfoW(&raw mut own);
            (!own.lpReserved2.is_null()).then(|| std::slice::from_raw_parts(own.lpReserved2, own.cbReserved2.into()))
        };
        if block.is_some_and(lists_descriptors) {
            (start.cbReserved2, start.lpReserved2) = (own.cbReserved2, own.lpReserved2);
        }
    }
    let (block, folder) = (options.variables.map(environment_block), options.folder.map(wide));
    let mut made = PROCESS_INFORMATION::default();
    // SAFETY: every text ends with a NUL, the line may be written to, and all outlive the call.
    // On success it returns two new handles.
    unsafe {
        checked(CreateProcessW(
            wide(&call.program).as_ptr(),
            wide(&call.line).as_mut_ptr(),
            null(),
            null(),
            options.streams.is_some().into(),
            options.flags | CREATE_SUSPENDED | CREATE_UNICODE_ENVIRONMENT | EXTENDED_STARTUPINFO_PRESENT,
            block.as_ref().map_or(null(), |block| block.as_ptr().cast()),
            folder.as_ref().map_or(null(), Vec::as_ptr),
            &raw const startup.StartupInfo,
            &raw mut made,
        ))?;
        let (process, thread) = (owned(made.hProcess)?, owned(made.hThread).ok());
        Ok(Suspended { pid: made.dwProcessId.cast_signed(), process, thread })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_c_runtimes_block_is_passed_on() {
        let block = |count: u32, rest: usize| [&count.to_ne_bytes()[..], &vec![1; rest]].concat();
        assert!(lists_descriptors(&block(4, 4 * (1 + size_of::<HANDLE>()))));
        // Cygwin's begins with a count of 0, so that the C runtime passes it over.
        assert!(!lists_descriptors(&block(0, 300)));
        assert!(!lists_descriptors(&[]));
    }
}
