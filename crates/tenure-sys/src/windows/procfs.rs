//! What the system tells of processes. One that has ended counts as gone, whoever still holds a handle to it.

use std::ffi::c_void;
use std::io;
use std::os::windows::io::{AsRawHandle, OwnedHandle};
use std::path::Path;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::time::Duration;

use windows_sys::Wdk::System::Threading::{NtQueryInformationProcess, ProcessBasicInformation};
use windows_sys::Win32::Foundation::{ERROR_INVALID_PARAMETER, FILETIME, STILL_ACTIVE};
use windows_sys::Win32::System::Diagnostics::Debug::ReadProcessMemory;
use windows_sys::Win32::System::Diagnostics::ToolHelp::{
    CreateToolhelp32Snapshot, PROCESSENTRY32W, Process32FirstW, Process32NextW, TH32CS_SNAPPROCESS,
};
use windows_sys::Win32::System::ProcessStatus::{K32GetProcessMemoryInfo, PROCESS_MEMORY_COUNTERS};
use windows_sys::Win32::System::Threading::{
    GetProcessTimes, OpenProcess, PEB, PROCESS_BASIC_INFORMATION, PROCESS_QUERY_LIMITED_INFORMATION,
    PROCESS_SYNCHRONIZE, PROCESS_VM_READ, QueryFullProcessImageNameW, RTL_USER_PROCESS_PARAMETERS,
};
use windows_sys::Win32::System::WindowsProgramming::GetComputerNameW;

pub use super::sockets::bound_by as socket_inodes;
use super::{checked, clock, command_line, fd, is_error, owned, process};
use crate::identity::{Identity, Pid, Realm};
pub use crate::no_procfs::*;
use crate::process_terms::Footprint;

/// There are no namespaces, so every process is in this one.
pub const HOST_PID_NAMESPACE: u64 = 0;

#[derive(Debug, Clone, PartialEq)]
pub struct Stat {
    pub identity: Identity,
    /// That of its executable, in lower case and without `.exe`.
    pub name: String,
    /// 0 once the parent has gone.
    pub parent: Pid,
    /// Windows reports none of these four, so they are always false.
    pub has_terminal: bool,
    pub busy: bool,
    pub halted: bool,
    pub dying: bool,
}

/// A running process, with `rights` besides those to wait for it and to ask about it.
pub(super) fn open(pid: Pid, rights: u32) -> io::Result<OwnedHandle> {
    let rights = rights | PROCESS_SYNCHRONIZE | PROCESS_QUERY_LIMITED_INFORMATION;
    // SAFETY: the call takes integers, and the result is a new handle.
    match unsafe { owned(OpenProcess(rights, 0, pid.cast_unsigned())) } {
        Ok(process) if !fd::is_ready(&process, Duration::ZERO) => Ok(process),
        Err(error) if !is_error(&error, ERROR_INVALID_PARAMETER) => Err(error),
        _ => Err(io::Error::new(io::ErrorKind::NotFound, "the process has ended")),
    }
}

/// `NotFound` also if the number is another's by now.
pub(super) fn open_exactly(target: Identity, rights: u32) -> io::Result<OwnedHandle> {
    // The process is first opened without the rights, which an unrelated process would refuse. That handle keeps the
    // PID from being reused.
    let held = open(target.pid, 0)?;
    if times(&held).map(|(start, _)| start) != Some(target.start) {
        return Err(io::Error::new(io::ErrorKind::NotFound, "the process has ended"));
    }
    if rights == 0 { Ok(held) } else { open(target.pid, rights) }
}

/// Its start, and the CPU time that it has used.
fn times(process: &OwnedHandle) -> Option<(u64, Duration)> {
    let [mut start, mut end, mut kernel, mut user] = [FILETIME::default(); 4];
    // SAFETY: the handle is open, and the four outlive the call.
    checked(unsafe {
        GetProcessTimes(process.as_raw_handle(), &raw mut start, &raw mut end, &raw mut kernel, &raw mut user)
    })
    .ok()?;
    Some((clock::in_ticks(start), clock::duration(clock::in_ticks(kernel) + clock::in_ticks(user))))
}

fn basics(process: &OwnedHandle) -> Option<PROCESS_BASIC_INFORMATION> {
    let mut found = PROCESS_BASIC_INFORMATION::default();
    let (handle, size) = (process.as_raw_handle(), size_of_val(&found) as u32);
    // SAFETY: the handle is open, and the pointer and size describe `found`.
    let status = unsafe {
        NtQueryInformationProcess(handle, ProcessBasicInformation, (&raw mut found).cast(), size, null_mut())
    };
    (status >= 0).then_some(found)
}

fn image(process: &OwnedHandle) -> Option<String> {
    let mut path = vec![0; 32 * 1024];
    let mut length = path.len() as u32;
    // SAFETY: the handle is open, and the pointer and length describe `path`.
    checked(unsafe { QueryFullProcessImageNameW(process.as_raw_handle(), 0, path.as_mut_ptr(), &raw mut length) })
        .ok()?;
    Some(String::from_utf16_lossy(&path[..length as usize]))
}

pub fn stat(pid: Pid) -> Option<Stat> {
    let process = open(pid, 0).ok()?;
    let (start, _) = times(&process)?;
    let name = image(&process).and_then(|path| Some(Path::new(&path).file_stem()?.to_str()?.to_lowercase()));
    // The parent's number stays on record after its end, when a later process may have it.
    let parent = basics(&process).and_then(|found| identity(found.InheritedFromUniqueProcessId as Pid));
    let parent = parent.filter(|parent| parent.start <= start).map_or(0, |parent| parent.pid);
    Some(Stat {
        identity: Identity { pid, start },
        name: name.unwrap_or_default(),
        parent,
        has_terminal: false,
        busy: false,
        halted: false,
        dying: false,
    })
}

pub fn own_stat() -> io::Result<Stat> {
    stat(process::own_pid()).ok_or_else(|| io::Error::other("this process may not ask about itself"))
}

pub fn identity(pid: Pid) -> Option<Identity> {
    Some(Identity { pid, start: times(&open(pid, 0).ok()?)?.0 })
}

pub fn exists(process: Identity) -> bool {
    identity(process.pid) == Some(process)
}

pub use exists as is_running;

/// It is there, but its permissions keep this process from asking about it.
pub fn is_hidden(pid: Pid) -> bool {
    open(pid, 0).is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
}

pub fn is_dying(process: &Stat) -> bool {
    process.dying
}

/// It has its status, and the system is still taking it down.
pub fn is_ending(pid: Pid) -> bool {
    open(pid, 0).ok().as_ref().and_then(process::status_of).is_some_and(|code| code != STILL_ACTIVE.cast_unsigned())
}

/// The parent, its parent, and so on, as far as they still run.
pub fn ancestors() -> Vec<Stat> {
    std::iter::successors(stat(process::parent_pid()), |child| stat(child.parent)).take(4096).collect()
}

/// Every process, with the number that its parent had.
fn snapshot_processes() -> io::Result<Vec<(Pid, Pid)>> {
    let mut entry = PROCESSENTRY32W { dwSize: size_of::<PROCESSENTRY32W>() as u32, ..Default::default() };
    let mut all = Vec::new();
    // SAFETY: the snapshot is a new handle, and `entry` states its size and outlives the calls.
    unsafe {
        let snapshot = owned(CreateToolhelp32Snapshot(TH32CS_SNAPPROCESS, 0))?;
        let mut found = Process32FirstW(snapshot.as_raw_handle(), &raw mut entry);
        while found != 0 {
            all.push((entry.th32ProcessID.cast_signed(), entry.th32ParentProcessID.cast_signed()));
            found = Process32NextW(snapshot.as_raw_handle(), &raw mut entry);
        }
    }
    Ok(all)
}

pub fn all_pids() -> Vec<Pid> {
    snapshot_processes().unwrap_or_default().into_iter().map(|(pid, _)| pid).collect()
}

/// Callers use this for the cost of searching every process for a socket. Here that reads no descriptors, so it is
/// zero.
pub fn task_count() -> Option<usize> {
    Some(0)
}

/// It may list the orphans of an earlier process with this number, which [`stat`] tells apart.
pub fn children(pid: Pid) -> io::Result<Vec<Pid>> {
    Ok(snapshot_processes()?.into_iter().filter(|(_, parent)| *parent == pid).map(|(child, _)| child).collect())
}

/// Copies values out of another process. Any bits must be a valid `T`.
fn peek<T: Copy + Default>(process: &OwnedHandle, address: *const T, count: usize) -> Option<Vec<T>> {
    let mut copy = vec![T::default(); count];
    let (from, size) = (address.cast::<c_void>(), size_of_val(&copy[..]));
    // SAFETY: the kernel checks `from`, which is never followed here. The pointer and size describe `copy`.
    checked(unsafe { ReadProcessMemory(process.as_raw_handle(), from, copy.as_mut_ptr().cast(), size, null_mut()) })
        .ok()?;
    Some(copy)
}

pub fn arguments(pid: Pid) -> Vec<String> {
    let line = || {
        let process = open(pid, PROCESS_VM_READ).ok()?;
        let block = peek::<PEB>(&process, basics(&process)?.PebBaseAddress, 1)?[0];
        let line = peek::<RTL_USER_PROCESS_PARAMETERS>(&process, block.ProcessParameters, 1)?[0].CommandLine;
        peek(&process, line.Buffer, usize::from(line.Length) / 2)
    };
    line().map_or_else(Vec::new, |line| command_line::split(&String::from_utf16_lossy(&line)))
}

/// No documented call gives another process's.
pub fn environment(_pid: Pid) -> Vec<String> {
    Vec::new()
}

pub fn executable(pid: Pid) -> Option<String> {
    image(&open(pid, 0).ok()?)
}

fn memory(process: &OwnedHandle) -> Option<PROCESS_MEMORY_COUNTERS> {
    let mut found = PROCESS_MEMORY_COUNTERS::default();
    // SAFETY: the handle is open, and the pointer and size describe `found`.
    checked(unsafe { K32GetProcessMemoryInfo(process.as_raw_handle(), &raw mut found, size_of_val(&found) as u32) })
        .ok()?;
    Some(found)
}

/// The CPU time that a process has used itself, and its working set in bytes.
pub fn consumption(pid: Pid) -> Option<(Duration, u64)> {
    let process = open(pid, 0).ok()?;
    Some((times(&process)?.1, memory(&process)?.WorkingSetSize as u64))
}

/// A job counts processes and not threads, and committed bytes, of which none is shared.
pub fn footprint(pid: Pid) -> Option<Footprint> {
    Some(Footprint { threads: 1, memory: memory_share(pid)? })
}

pub fn memory_share(pid: Pid) -> Option<u64> {
    Some(memory(&open(pid, 0).ok()?)?.PagefileUsage as u64)
}

/// A start is a date here, so an identity holds across boots, and only the machine needs naming.
pub fn realm() -> &'static Realm {
    static REALM: OnceLock<Realm> = OnceLock::new();
    REALM.get_or_init(|| {
        let (mut name, mut length) = ([0; 64], 64);
        // SAFETY: the pointer and length describe `name`.
        let named = checked(unsafe { GetComputerNameW(name.as_mut_ptr(), &raw mut length) });
        let name = named.map(|()| String::from_utf16_lossy(&name[..length as usize])).unwrap_or_default();
        Realm { boot: format!("windows:{name}"), ..Realm::default() }
    })
}
