//! What the tests ask of Windows themselves.
#![allow(unsafe_code)]

use std::io;
use std::os::windows::io::{AsHandle, AsRawHandle, FromRawHandle, OwnedHandle};
use std::process::Child;
use std::ptr::{null, null_mut};
use std::time::Duration;

use windows_sys::Win32::Foundation::{FILETIME, HANDLE, HANDLE_FLAG_INHERIT, SetHandleInformation, WAIT_OBJECT_0};
use windows_sys::Win32::System::Console::*;
use windows_sys::Win32::System::JobObjects::*;
use windows_sys::Win32::System::LibraryLoader::{GetModuleHandleA, GetProcAddress};
use windows_sys::Win32::System::SystemServices::{JOB_OBJECT_ASSIGN_PROCESS, JOB_OBJECT_QUERY};
use windows_sys::Win32::System::Threading::*;

fn owned(handle: HANDLE) -> io::Result<OwnedHandle> {
    // SAFETY: every caller passes what a call has just returned.
    (!handle.is_null()).then(|| unsafe { OwnedHandle::from_raw_handle(handle) }).ok_or_else(io::Error::last_os_error)
}

pub fn is_wine() -> bool {
    // SAFETY: both names end with a NUL.
    unsafe { GetProcAddress(GetModuleHandleA(c"ntdll".as_ptr().cast()), c"wine_get_version".as_ptr().cast()) }.is_some()
}

/// A process that the test has started, directly or not. It is terminated when this is dropped.
pub struct Watched {
    pub pid: u32,
    handle: OwnedHandle,
}

impl Watched {
    /// It must still run.
    pub fn open(pid: u32) -> Self {
        Self::try_open(pid).unwrap_or_else(|| panic!("process {pid} ended before it was watched"))
    }

    pub fn try_open(pid: u32) -> Option<Self> {
        // SAFETY: the call takes integers.
        let handle = owned(unsafe { OpenProcess(PROCESS_ALL_ACCESS, 0, pid) }).ok()?;
        Some(Self { pid, handle }).filter(|watched| !watched.has_ended())
    }

    pub fn of(child: &Child) -> Self {
        Self { pid: child.id(), handle: child.as_handle().try_clone_to_owned().unwrap() }
    }

    pub fn ends_within(&self, time: Duration) -> bool {
        // SAFETY: the handle is open.
        WAIT_OBJECT_0 == unsafe { WaitForSingleObject(self.handle.as_raw_handle(), time.as_millis() as u32) }
    }

    pub fn has_ended(&self) -> bool {
        self.ends_within(Duration::ZERO)
    }

    pub fn status(&self) -> Option<u32> {
        let mut code = 0;
        // SAFETY: the handle is open, and `code` outlives the call.
        (self.has_ended() && unsafe { GetExitCodeProcess(self.handle.as_raw_handle(), &raw mut code) } != 0)
            .then_some(code)
    }

    pub fn terminate(&self) {
        // SAFETY: the handle is open.
        unsafe { TerminateProcess(self.handle.as_raw_handle(), 99) };
    }

    fn start(&self) -> u64 {
        let [mut start, mut end, mut kernel, mut user] = [FILETIME::default(); 4];
        // SAFETY: the handle is open, and the four outlive the call.
        unsafe {
            GetProcessTimes(self.handle.as_raw_handle(), &raw mut start, &raw mut end, &raw mut kernel, &raw mut user)
        };
        u64::from(start.dwHighDateTime) << 32 | u64::from(start.dwLowDateTime)
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.terminate();
        self.ends_within(Duration::from_secs(10));
    }
}

pub struct Job(OwnedHandle);

impl Job {
    /// It kills its members when it is dropped.
    pub fn new(allows_breakaway: bool) -> Self {
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        let breakaway = if allows_breakaway { JOB_OBJECT_LIMIT_BREAKAWAY_OK } else { 0 };
        limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | breakaway;
        // SAFETY: null pointers are allowed, and the pointer and size describe `limits`.
        unsafe {
            let job = owned(CreateJobObjectW(null(), null())).unwrap();
            let (class, size) = (JobObjectExtendedLimitInformation, size_of_val(&limits) as u32);
            assert_ne!(SetInformationJobObject(job.as_raw_handle(), class, (&raw const limits).cast(), size), 0);
            Self(job)
        }
    }

    /// The job that a keeper has made.
    pub fn of(keeper: &Watched) -> Option<Self> {
        let name: Vec<u16> = format!("Global\\tenure-job-{}-{}\0", keeper.pid, keeper.start()).encode_utf16().collect();
        // SAFETY: the name ends with a NUL.
        owned(unsafe { OpenJobObjectW(JOB_OBJECT_QUERY | JOB_OBJECT_ASSIGN_PROCESS, 0, name.as_ptr()) }).ok().map(Self)
    }

    pub fn add(&self, process: &Watched) {
        // SAFETY: both handles are open.
        let added = unsafe { AssignProcessToJobObject(self.0.as_raw_handle(), process.handle.as_raw_handle()) };
        assert_ne!(added, 0, "{}", io::Error::last_os_error());
    }

    pub fn holds(&self, process: &Watched) -> bool {
        let mut inside = 0;
        // SAFETY: both handles are open, and `inside` outlives the call.
        let asked = unsafe { IsProcessInJob(process.handle.as_raw_handle(), self.0.as_raw_handle(), &raw mut inside) };
        assert_ne!(asked, 0);
        inside != 0
    }

    /// Every child of this process then gets the handle.
    pub fn leak_to_children(&self) {
        // SAFETY: the handle is open.
        unsafe { SetHandleInformation(self.0.as_raw_handle(), HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT) };
    }
}

/// How many handles to jobs this process has.
pub fn job_handles() -> usize {
    let is_job = |number: &usize| {
        let mut accounts = JOBOBJECT_BASIC_ACCOUNTING_INFORMATION::default();
        let (class, size) = (JobObjectBasicAccountingInformation, size_of_val(&accounts) as u32);
        // SAFETY: the kernel checks the handle, and the pointer and size describe `accounts`.
        0 != unsafe { QueryInformationJobObject(*number as _, class, (&raw mut accounts).cast(), size, null_mut()) }
    };
    (4..4096).step_by(4).filter(is_job).count()
}

pub fn ignore_ctrl_c(ignored: bool) {
    // SAFETY: without a handler the call only sets a flag.
    unsafe { SetConsoleCtrlHandler(None, ignored.into()) };
}

/// `handler` returns 1 to live on.
pub fn on_ctrl_c(handler: extern "system" fn(u32) -> i32) {
    // SAFETY: the handler has the right signature.
    unsafe { SetConsoleCtrlHandler(Some(handler), 1) };
}

/// Moves this process to the console of `pid`, and presses Ctrl-C there.
pub fn press_ctrl_c(pid: u32) {
    // SAFETY: the calls take integers.
    unsafe {
        FreeConsole();
        assert_ne!(AttachConsole(pid), 0, "{}", io::Error::last_os_error());
        ignore_ctrl_c(true);
        assert_ne!(GenerateConsoleCtrlEvent(CTRL_C_EVENT, 0), 0);
    }
}
