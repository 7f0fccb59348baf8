//! Job objects. A keeper's job is named after the keeper, so that others can list its members.

use std::io;
use std::os::windows::io::{AsHandle, AsRawHandle, BorrowedHandle, OwnedHandle};
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::Duration;

use windows_sys::Win32::Foundation::{
    ERROR_ALREADY_EXISTS, ERROR_MORE_DATA, HANDLE, INVALID_HANDLE_VALUE, SetLastError,
};
use windows_sys::Win32::System::IO::{CreateIoCompletionPort, GetQueuedCompletionStatus};
use windows_sys::Win32::System::JobObjects::*;
use windows_sys::Win32::System::SystemServices::{
    JOB_OBJECT_ASSIGN_PROCESS, JOB_OBJECT_MSG_ACTIVE_PROCESS_LIMIT, JOB_OBJECT_MSG_JOB_MEMORY_LIMIT,
    JOB_OBJECT_MSG_NEW_PROCESS, JOB_OBJECT_QUERY,
};
use windows_sys::Win32::System::Threading::PROCESS_QUERY_INFORMATION;

use super::event::Event;
use super::fd::{AsFd, BorrowedFd};
use super::{by_name, checked, clock, is_error, owned, process, procfs, signals};
use crate::exit::Exit;
use crate::identity::{Identity, Pid};
use crate::log::LogFailure;
use crate::signal::Signal;

/// A job's messages may be lost, so its keeper is also woken this often, in milliseconds.
const POLL_INTERVAL: u32 = 1000;
const FIRST_THREAD_TIMEOUT: Duration = Duration::from_secs(1);
/// A rate is in hundredths of a percent of the whole machine.
const FULL_RATE: f64 = 10_000.0;

/// The caps that a job can hold. `None` is no cap.
#[derive(Debug, Clone, Copy, Default)]
pub struct JobCaps {
    pub memory_bytes: Option<u64>,
    pub pids: Option<u64>,
    pub cpus: Option<f64>,
}

/// Its members are killed when its last handle closes. No process inherits one.
pub struct Job(OwnedHandle);

/// What a job has refused its members, and an event for each refusal of memory.
pub struct Refused {
    pub allocations: AtomicU64,
    pub processes: AtomicU64,
    event: Event,
}

fn name_for(keeper: Identity) -> String {
    format!("job-{}-{}", keeper.pid, keeper.start)
}

fn is_in(process: HANDLE, job: HANDLE) -> bool {
    let mut inside = 0;
    // SAFETY: the handles are open, a null job means any, and `inside` outlives the call.
    unsafe { IsProcessInJob(process, job, &raw mut inside) != 0 && inside != 0 }
}

/// Opens a process with the right to ask about its jobs. Wine needs the full query right. Windows needs only the
/// limited one, and for some processes grants no more.
fn open_to_ask(pid: Pid) -> io::Result<OwnedHandle> {
    procfs::open(pid, PROCESS_QUERY_INFORMATION).or_else(|_| procfs::open(pid, 0))
}

/// Whether a process is in any job at all.
pub fn holds_any(process: Identity) -> bool {
    open_to_ask(process.pid).is_ok_and(|handle| procfs::exists(process) && is_in(handle.as_raw_handle(), null_mut()))
}

impl Job {
    /// The job of this keeper. With `breakaway`, a child that asks to be born outside it may be.
    pub fn create(keeper: Identity, breakaway: bool) -> io::Result<Self> {
        let job = by_name(&name_for(keeper), |name| {
            // SAFETY: the name ends with a NUL, and the result is a new handle.
            let job = unsafe {
                SetLastError(0);
                owned(CreateJobObjectW(null(), name))?
            };
            // A job of this name that exists already is refused, because its creator could keep it open and its members
            // alive.
            let error = io::Error::last_os_error();
            if is_error(&error, ERROR_ALREADY_EXISTS) { Err(error) } else { Ok(Self(job)) }
        })?;
        job.set_limits(breakaway, JobCaps::default()).map(|()| job)
    }

    pub(super) fn unnamed() -> io::Result<Self> {
        // SAFETY: both pointers may be null, and the result is a new handle.
        let job = Self(unsafe { owned(CreateJobObjectW(null(), null())) }?);
        job.set_limits(false, JobCaps::default()).map(|()| job)
    }

    /// Opens a keeper's job for queries. Drop it soon, because it keeps the members alive if the keeper is killed.
    pub fn of(keeper: Identity) -> io::Result<Self> {
        Self::open(keeper, JOB_OBJECT_QUERY)
    }

    pub(super) fn to_join(keeper: Identity) -> io::Result<Self> {
        Self::open(keeper, JOB_OBJECT_QUERY | JOB_OBJECT_ASSIGN_PROCESS)
    }

    fn open(keeper: Identity, rights: u32) -> io::Result<Self> {
        // SAFETY: the name ends with a NUL, and the result is a new handle.
        by_name(&name_for(keeper), |name| unsafe { owned(OpenJobObjectW(rights, 0, name)) }).map(Self)
    }

    fn set<T>(&self, class: JOBOBJECTINFOCLASS, value: &T) -> io::Result<()> {
        let (value, size) = (std::ptr::from_ref(value).cast(), size_of::<T>() as u32);
        // SAFETY: the handle is open, and the pointer and size describe `value`.
        checked(unsafe { SetInformationJobObject(self.0.as_raw_handle(), class, value, size) })
    }

    /// Any bits must be a valid `T`.
    fn fill<T: ?Sized>(&self, class: JOBOBJECTINFOCLASS, value: &mut T) -> io::Result<()> {
        let (size, value) = (size_of_val(value) as u32, std::ptr::from_mut(value).cast());
        // SAFETY: the handle is open, and the pointer and size describe `value`.
        checked(unsafe { QueryInformationJobObject(self.0.as_raw_handle(), class, value, size, null_mut()) })
    }

    fn get<T: Default>(&self, class: JOBOBJECTINFOCLASS) -> io::Result<T> {
        let mut value = T::default();
        self.fill(class, &mut value).map(|()| value)
    }

    fn set_limits(&self, breakaway: bool, caps: JobCaps) -> io::Result<()> {
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        let wanted = [
            (true, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE),
            (breakaway, JOB_OBJECT_LIMIT_BREAKAWAY_OK),
            (caps.memory_bytes.is_some(), JOB_OBJECT_LIMIT_JOB_MEMORY),
            (caps.pids.is_some(), JOB_OBJECT_LIMIT_ACTIVE_PROCESS),
        ];
        limits.BasicLimitInformation.LimitFlags = wanted.iter().filter(|(on, _)| *on).map(|(_, flag)| flag).sum();
        limits.BasicLimitInformation.ActiveProcessLimit = caps.pids.unwrap_or(0).try_into().unwrap_or(u32::MAX);
        limits.JobMemoryLimit = caps.memory_bytes.unwrap_or(0).try_into().unwrap_or(usize::MAX);
        self.set(JobObjectExtendedLimitInformation, &limits)
    }

    fn limits(&self) -> JOBOBJECT_EXTENDED_LIMIT_INFORMATION {
        self.get(JobObjectExtendedLimitInformation).unwrap_or_default()
    }

    fn has_limit(&self, flag: JOB_OBJECT_LIMIT) -> bool {
        self.limits().BasicLimitInformation.LimitFlags & flag != 0
    }

    /// Sets the caps, and returns those that the job is then seen to hold. `outer_cpus` is the CPU cap around the job,
    /// of which its own is a share.
    pub fn cap(&self, breakaway: bool, caps: JobCaps, outer_cpus: Option<f64>) -> JobCaps {
        self.set_limits(breakaway, caps).log_failure();
        let holds_rate = |cpus: &f64| {
            let whole = outer_cpus.unwrap_or(f64::INFINITY).min(process::online_cpus() as f64);
            let flags = JOB_OBJECT_CPU_RATE_CONTROL_ENABLE | JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP;
            // The layout of `JOBOBJECT_CPU_RATE_CONTROL_INFORMATION`, without its union.
            let rate = [flags, (cpus / whole * FULL_RATE).clamp(1.0, FULL_RATE) as u32];
            let class = JobObjectCpuRateControlInformation;
            self.set(class, &rate).and_then(|()| self.get::<[u32; 2]>(class)).is_ok_and(|held| held == rate)
        };
        JobCaps {
            memory_bytes: match caps.memory_bytes {
                Some(bytes) if self.has_limit(JOB_OBJECT_LIMIT_JOB_MEMORY) => Some(bytes),
                _ => None,
            },
            pids: match caps.pids {
                Some(pids) if self.has_limit(JOB_OBJECT_LIMIT_ACTIVE_PROCESS) => Some(pids),
                _ => None,
            },
            cpus: caps.cpus.filter(holds_rate),
        }
    }

    /// The job's processes, including those of the jobs nested in it.
    pub fn processes(&self) -> io::Result<Vec<Pid>> {
        let head = std::mem::offset_of!(JOBOBJECT_BASIC_PROCESS_ID_LIST, ProcessIdList) / size_of::<usize>();
        let mut list = vec![0usize; 256];
        loop {
            let filled = self.fill(JobObjectBasicProcessIdList, &mut list[..]);
            // SAFETY: the list is longer than the struct and aligned for it, and the struct is all integers.
            let counts = unsafe { *list.as_ptr().cast::<JOBOBJECT_BASIC_PROCESS_ID_LIST>() };
            let listed = counts.NumberOfProcessIdsInList as usize;
            match filled {
                Err(error) if !is_error(&error, ERROR_MORE_DATA) => return Err(error),
                Ok(()) if head + listed < list.len() => {
                    return Ok(list[head..][..listed].iter().map(|pid| *pid as Pid).collect());
                }
                _ => list.resize(list.len() * 4, 0),
            }
        }
    }

    pub fn holds(&self, pid: Pid) -> bool {
        open_to_ask(pid).is_ok_and(|process| self.holds_handle(&process))
    }

    pub(super) fn holds_handle(&self, process: &OwnedHandle) -> bool {
        is_in(process.as_raw_handle(), self.0.as_raw_handle())
    }

    /// Puts a process in the job, and checks that it is there.
    pub(super) fn assign(&self, process: &OwnedHandle) -> io::Result<()> {
        // SAFETY: both handles are open.
        checked(unsafe { AssignProcessToJobObject(self.0.as_raw_handle(), process.as_raw_handle()) })?;
        if self.holds_handle(process) { Ok(()) } else { Err(io::Error::other("it has not joined its job")) }
    }

    fn accounts(&self) -> io::Result<JOBOBJECT_BASIC_ACCOUNTING_INFORMATION> {
        self.get(JobObjectBasicAccountingInformation)
    }

    /// How many processes it has ever held.
    pub fn total_processes(&self) -> Option<u32> {
        self.accounts().ok().map(|accounts| accounts.TotalProcesses)
    }

    /// Whether the job has no process. Its count can include one that has ended while others hold handles to it, so its
    /// list is asked too.
    pub fn is_empty(&self) -> bool {
        self.accounts().is_ok_and(|accounts| accounts.ActiveProcesses == 0)
            || self.processes().is_ok_and(|listed| listed.is_empty())
    }

    /// The CPU time of all that were ever in it, and the peak of their committed memory. `None`
    /// where the system keeps no such accounts.
    pub fn usage(&self) -> Option<(Duration, u64)> {
        let (accounts, peak) = (self.accounts().ok()?, self.limits().PeakJobMemoryUsed as u64);
        (peak > 0).then(|| (clock::duration((accounts.TotalUserTime + accounts.TotalKernelTime).cast_unsigned()), peak))
    }

    pub fn terminate(&self) {
        // SAFETY: the handle is open.
        unsafe { TerminateJobObject(self.0.as_raw_handle(), Exit::by_signal(Signal::KILL).status()) };
    }

    /// Starts a thread that adopts each new member, and counts what they are refused.
    pub fn watch(self: &Arc<Self>) -> io::Result<Arc<Refused>> {
        // SAFETY: with no file and no port, the call only makes a port.
        let port = unsafe { owned(CreateIoCompletionPort(INVALID_HANDLE_VALUE, null_mut(), 0, 1)) }?;
        let link =
            JOBOBJECT_ASSOCIATE_COMPLETION_PORT { CompletionKey: null_mut(), CompletionPort: port.as_raw_handle() };
        self.set(JobObjectAssociateCompletionPortInformation, &link)?;
        let refused = Arc::new(Refused { allocations: 0.into(), processes: 0.into(), event: Event::new()? });
        let (job, counts) = (Arc::downgrade(self), refused.clone());
        std::thread::Builder::new().spawn(move || while take_message(&port, &job, &counts).is_some() {})?;
        Ok(refused)
    }

    /// `None` if it has ended. Wine announces a process before it has a thread, and until then it reads as ended.
    fn open_new_member(&self, pid: Pid) -> Option<OwnedHandle> {
        let deadline = clock::awake() + FIRST_THREAD_TIMEOUT;
        loop {
            match open_to_ask(pid) {
                // The number may be a stranger's by now.
                Ok(process) => return self.holds_handle(&process).then_some(process),
                Err(error) if error.kind() != io::ErrorKind::NotFound => return None,
                Err(_) if clock::awake() >= deadline || !self.processes().ok()?.contains(&pid) => return None,
                Err(_) => std::thread::sleep(Duration::from_millis(1)),
            }
        }
    }

    /// A nested job's messages come here too, and do not say whose cap was met.
    fn has_nested_cap(&self, flag: JOB_OBJECT_LIMIT, around: Option<Pid>) -> bool {
        let members = self.processes().unwrap_or_default().into_iter().filter_map(procfs::identity);
        let mut nested = members.filter_map(|member| Self::of(member).ok());
        nested.any(|job| job.has_limit(flag) && around.is_none_or(|pid| job.holds(pid)))
    }
}

/// `None` once the job has been dropped.
fn take_message(port: &OwnedHandle, job: &Weak<Job>, refused: &Refused) -> Option<()> {
    let (mut message, mut detail) = (0, null_mut());
    // SAFETY: the handle is open and the pointers outlive the call. A job's message has a PID in place of a pointer.
    let got = unsafe {
        GetQueuedCompletionStatus(port.as_raw_handle(), &raw mut message, &mut 0, &raw mut detail, POLL_INTERVAL)
    };
    let (job, pid) = (job.upgrade()?, detail as usize as Pid);
    let is_own_cap = |flag, pid| job.has_limit(flag) && !job.has_nested_cap(flag, pid);
    match if got == 0 { 0 } else { message } {
        JOB_OBJECT_MSG_NEW_PROCESS => {
            if let Some(member) = job.open_new_member(pid) {
                process::adopt(pid, member).log_failure();
            }
        }
        JOB_OBJECT_MSG_JOB_MEMORY_LIMIT if is_own_cap(JOB_OBJECT_LIMIT_JOB_MEMORY, Some(pid)) => {
            refused.allocations.fetch_add(1, SeqCst);
            refused.event.set();
        }
        JOB_OBJECT_MSG_ACTIVE_PROCESS_LIMIT if is_own_cap(JOB_OBJECT_LIMIT_ACTIVE_PROCESS, None) => {
            refused.processes.fetch_add(1, SeqCst);
        }
        _ => signals::wake(),
    }
    Some(())
}

impl AsHandle for Job {
    fn as_handle(&self) -> BorrowedHandle<'_> {
        self.0.as_handle()
    }
}

impl Refused {
    pub fn reset(&self) -> io::Result<()> {
        self.event.reset();
        Ok(())
    }
}

impl AsFd for Arc<Refused> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}
