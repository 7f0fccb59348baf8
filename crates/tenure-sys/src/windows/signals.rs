//! What stands in for signals: the console's events, and the news that a process has ended.
//!
//! Ctrl-C is the only way to ask a console program to stop, and it goes to all that share the
//! console. So Tenure sends it only on a console that it has made for one service.

use std::io::{self, PipeReader, PipeWriter};
use std::os::windows::io::AsHandle;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use windows_sys::Win32::Foundation::STATUS_CONTROL_C_EXIT;
use windows_sys::Win32::System::Console::{
    CTRL_BREAK_EVENT, CTRL_C_EVENT, CTRL_LOGOFF_EVENT, GenerateConsoleCtrlEvent, GetConsoleProcessList,
    SetConsoleCtrlHandler,
};
use windows_sys::core::BOOL;

use super::event::Event;
use super::fd::{self, AsFd, BorrowedFd};
use super::{checked, locked, procfs};
use crate::exit::Exit;
use crate::identity::{Identity, Pid};
use crate::signal::Signal;

const MAX_PENDING: usize = 32;
/// The console tells each process in turn, and a command can be gone before its keeper is told.
const CTRL_C_TIMEOUT: Duration = Duration::from_millis(500);

static WAKE_EVENT: OnceLock<Event> = OnceLock::new();
static PENDING: Mutex<Vec<Received>> = Mutex::new(Vec::new());
/// The handler is never removed: that call waits for a handler that is running.
static LISTENING: AtomicBool = AtomicBool::new(false);
/// Only this keeper and its service are on the console.
static OWNS_CONSOLE: AtomicBool = AtomicBool::new(false);
/// All on the console have been told to stop since the command started.
static CONSOLE_TOLD: AtomicBool = AtomicBool::new(false);

/// The write end of the input of the service's current generation. Nothing is written to it.
static SERVICE_INPUT: Mutex<Option<PipeWriter>> = Mutex::new(None);

/// A console tells every process that is on it, so a signal that it raises in a keeper has reached the command too.
pub const KEEPER_SHARES_TERMINAL: bool = true;

#[derive(Debug, Clone, Copy)]
pub struct Received {
    pub signal: Signal,
    /// This is always 0, since Windows does not name the sender.
    pub sender: Pid,
    /// Raised by the console, and so in every process on it.
    pub by_kernel: bool,
}

/// A command inherits the choice to ignore Ctrl-C by itself.
#[derive(Clone, Copy)]
pub struct Inheritance;

impl Inheritance {
    pub fn take_over() -> Self {
        Self
    }

    /// For a service, which outlives the reasons for its caller's set-up.
    pub fn start_afresh() -> Self {
        OWNS_CONSOLE.store(on_console().len() == 1, SeqCst);
        // SAFETY: without a handler, the call only clears the flag that has Ctrl-C ignored.
        unsafe { SetConsoleCtrlHandler(None, 0) };
        Self
    }
}

/// An ignored Ctrl-C never arrives.
pub fn was_ignored(_: Signal) -> bool {
    false
}

/// Wakes whoever waits for signals.
pub(super) fn wake() {
    if let Some(event) = WAKE_EVENT.get() {
        event.set();
    }
}

fn raise(signal: Signal, by_kernel: bool) {
    let mut pending = locked(&PENDING);
    CONSOLE_TOLD.fetch_or(by_kernel, SeqCst);
    if pending.len() < MAX_PENDING {
        pending.push(Received { signal, sender: 0, by_kernel });
    }
    wake();
}

/// The system runs this on a new thread.
extern "system" fn on_console_event(event: u32) -> BOOL {
    match event {
        _ if !LISTENING.load(SeqCst) => return 0,
        // Only what a Windows service has started gets this, and for any user's logoff.
        CTRL_LOGOFF_EVENT => {}
        CTRL_C_EVENT | CTRL_BREAK_EVENT if OWNS_CONSOLE.load(SeqCst) => {}
        CTRL_C_EVENT => raise(Signal::INT, true),
        CTRL_BREAK_EVENT => raise(Signal::QUIT, true),
        // The console is closing, and the process ends when this returns or after a few seconds.
        _ => {
            raise(Signal::HUP, true);
            std::thread::sleep(Duration::MAX);
        }
    }
    1
}

/// Ready while a signal is pending, or a child may have ended.
pub struct Signals(&'static Event);

impl Signals {
    /// For a guard, which also takes TERM from an enclosing keeper.
    pub fn open() -> io::Result<Self> {
        let signals = Self::of_console()?;
        let term = Event::named(&term_name(procfs::own_stat()?.identity))?;
        std::thread::Builder::new().spawn(move || {
            while fd::wait([Some(term.as_fd())], None).is_ok() {
                term.reset();
                raise(Signal::TERM, false);
            }
        })?;
        Ok(signals)
    }

    pub(super) fn of_console() -> io::Result<Self> {
        let event = Event::new()?;
        if WAKE_EVENT.get().is_none() {
            // SAFETY: the handler has the right signature, and lasts as long as the program.
            checked(unsafe { SetConsoleCtrlHandler(Some(on_console_event), 1) })?;
        }
        let signals = Self(WAKE_EVENT.get_or_init(|| event));
        LISTENING.store(true, SeqCst);
        Ok(signals)
    }

    pub fn take(&self) -> Vec<Received> {
        self.0.reset();
        std::mem::take(&mut locked(&PENDING))
    }

    /// If the command was ended by Ctrl-C, waits until the console has sent that Ctrl-C to this process too.
    pub fn await_cause(&self, exit: Exit) {
        let deadline = super::clock::awake() + CTRL_C_TIMEOUT;
        let is_awaited = || !OWNS_CONSOLE.load(SeqCst) && !CONSOLE_TOLD.load(SeqCst);
        while exit.code == Some(STATUS_CONTROL_C_EXIT.cast_unsigned())
            && is_awaited()
            && super::clock::awake() < deadline
        {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        LISTENING.store(false, SeqCst);
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        BorrowedFd::Object(self.0.as_handle())
    }
}

fn term_name(guard: Identity) -> String {
    format!("term-{}-{}", guard.pid, guard.start)
}

fn on_console() -> Vec<u32> {
    let mut pids = vec![0; 64];
    loop {
        // SAFETY: the pointer and count describe `pids`.
        let count = unsafe { GetConsoleProcessList(pids.as_mut_ptr(), pids.len() as u32) } as usize;
        let fits = count <= pids.len();
        pids.resize(count, 0);
        if fits {
            return pids;
        }
    }
}

/// Notes that the new command has not been asked to stop yet.
pub(super) fn begin_attempt() {
    CONSOLE_TOLD.store(false, SeqCst);
}

/// The input for a new generation of a service. It ends when that generation is asked to stop. After a Ctrl-C, a batch
/// file such as `npm.cmd` asks "Terminate batch job?", and would wait for an answer until it is killed.
pub(super) fn new_service_input() -> io::Result<PipeReader> {
    let (reader, writer) = io::pipe()?;
    *locked(&SERVICE_INPUT) = Some(writer);
    Ok(reader)
}

/// Asks a process to stop, unless it has been asked. `false` if there is no way to.
pub(super) fn ask_to_stop(process: Identity) -> bool {
    if let Ok(term) = Event::open(&term_name(process)) {
        term.set();
        return true;
    }
    let tell_console = || {
        CONSOLE_TOLD.store(true, SeqCst);
        // SAFETY: the call takes two integers. Group 0 is all on this console.
        let was_sent = unsafe { GenerateConsoleCtrlEvent(CTRL_C_EVENT, 0) != 0 };
        *locked(&SERVICE_INPUT) = None;
        was_sent
    };
    let (is_told, may_tell) = (CONSOLE_TOLD.load(SeqCst), OWNS_CONSOLE.load(SeqCst));
    (is_told || may_tell) && on_console().contains(&process.pid.cast_unsigned()) && (is_told || tell_console())
}

/// Ends this process as the command ended, with all 32 bits of the status.
pub fn exit_as(exit: Exit) -> ! {
    let by_ctrl_c = exit.signal == Some(Signal::INT);
    std::process::exit(if by_ctrl_c { STATUS_CONTROL_C_EXIT } else { exit.status().cast_signed() })
}
