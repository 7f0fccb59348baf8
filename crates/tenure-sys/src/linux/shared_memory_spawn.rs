//! Starts the command without copying the keeper's memory, which is a tenth of a short run.
//!
//! As after `vfork`, the child borrows that memory until it execs. But the keeper goes on, since it
//! has to leave the caller's OS session first. The two also share their thread-local storage. So the
//! child touches only its own [`ChildData`], and makes raw system calls and no call into the C library.

use std::arch::asm;
use std::ffi::{CStr, CString, OsStr, c_char, c_long};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;

use super::spawn::{CLONE_INTO_CGROUP, CloneArgs};
use crate::identity::Pid;
use crate::signals::Inheritance;
use crate::spawn::EXEC_FAILED;

/// The size of the child's stack, in units of 16 bytes, which is the alignment that a stack needs.
const STACK_UNITS: usize = 1024;
const SHELL: &CStr = c"/bin/sh";
const DEFAULT_PATH: &str = "/bin:/usr/bin";

/// All that the child needs. It is never freed, since nothing tells the keeper of the exec.
struct ChildData {
    /// The read and write ends of the pipe that the child waits on before its exec, and the pipe for reporting a
    /// failure.
    pipes: [RawFd; 3],
    /// Bits 0 to 2 are the standard descriptors to close.
    closed: u8,
    signals: Inheritance,
    /// Where the program may be, in order.
    places: Vec<CString>,
    /// The list has a spare entry in front, for a script that needs the shell.
    arguments: Vec<*const c_char>,
    environment: Vec<*const c_char>,
}

/// The command is given as its arguments, its `NAME=VALUE` entries and its `PATH`.
pub(crate) fn spawn(
    (arguments, variables, path): (&[CString], &[CString], Option<&OsStr>),
    signals: Inheritance,
    pipes: [RawFd; 3],
    cgroup: Option<BorrowedFd<'_>>,
) -> io::Result<Pid> {
    let path = path.unwrap_or(DEFAULT_PATH.as_ref());
    let data = Box::into_raw(Box::new(ChildData {
        pipes,
        closed: crate::startup::closed_by_caller(),
        signals,
        places: places(&arguments[0], path.as_bytes()),
        arguments: leak([SHELL].into_iter().chain(arguments.iter().map(CString::as_c_str))),
        environment: leak(variables.iter().map(CString::as_c_str)),
    }));
    let stack: &mut [MaybeUninit<u128>] = Box::leak(Box::new_uninit_slice(STACK_UNITS));
    let (flags, exit_signal) = (libc::CLONE_VM as u64, libc::SIGCHLD as u64);
    // SAFETY: the stack and the data are the child's alone, and are never freed.
    let result = unsafe {
        match cgroup {
            Some(cgroup) => {
                let args = CloneArgs {
                    flags: flags | CLONE_INTO_CGROUP,
                    exit_signal,
                    stack: stack.as_mut_ptr().expose_provenance() as u64,
                    stack_size: size_of_val(stack) as u64,
                    cgroup: cgroup.as_raw_fd() as u64,
                    ..CloneArgs::default()
                };
                clone(libc::SYS_clone3, (&raw const args).expose_provenance(), size_of::<CloneArgs>(), data)
            }
            None => {
                let top = stack.as_mut_ptr_range().end.expose_provenance();
                clone(libc::SYS_clone, (flags | exit_signal) as usize, top, data)
            }
        }
    };
    if result < 0 { Err(io::Error::from_raw_os_error(-result as i32)) } else { Ok(result as Pid) }
}

/// The paths that `execvp` would try, in order. An empty entry of `PATH` is the current folder.
fn places(program: &CStr, path: &[u8]) -> Vec<CString> {
    let name = program.to_bytes();
    if name.is_empty() || name.contains(&b'/') {
        return vec![program.into()];
    }
    let inside = |folder: &[u8]| [folder, if folder.is_empty() { b"" } else { b"/" }, name].concat();
    path.split(|byte| *byte == b':').filter_map(|folder| CString::new(inside(folder)).ok()).collect()
}

/// A list for `execve`, of copies that are never freed.
fn leak<'a>(words: impl Iterator<Item = &'a CStr>) -> Vec<*const c_char> {
    words.map(|word| CString::from(word).into_raw().cast_const()).chain([std::ptr::null()]).collect()
}

/// The C library has no `clone3` that takes a function, and the child can't return on a new stack.
unsafe fn clone(call: c_long, first: usize, second: usize, data: *mut ChildData) -> c_long {
    let result;
    // SAFETY: in this process it is one system call. The child gets the same registers, and never
    // comes back from `run`.
    unsafe {
        asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "xor ebp, ebp",
            "mov rdi, r12",
            "call {run}",
            "2:",
            run = sym run,
            inlateout("rax") call => result,
            in("rdi") first,
            in("rsi") second,
            in("r12") data,
            lateout("rcx") _,
            lateout("r11") _,
            options(nostack),
        );
    }
    result
}

/// Returns minus the error number, which the C library would put in the keeper's `errno`.
unsafe fn system_call(call: c_long, [first, second, third, fourth]: [usize; 4]) -> c_long {
    let result;
    // SAFETY: the caller vouches for the arguments.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") call => result,
            in("rdi") first,
            in("rsi") second,
            in("rdx") third,
            in("r10") fourth,
            lateout("rcx") _,
            lateout("r11") _,
            options(nostack),
        );
    }
    result
}

extern "C" fn run(data: &mut ChildData) -> ! {
    let [gate_reader, gate_writer, failures] = data.pipes.map(|fd| fd as usize);
    let mut byte = 0_u8;
    // SAFETY: the descriptors are this process's own copies, and each buffer has the length given.
    unsafe {
        system_call(libc::SYS_close, [gate_writer, 0, 0, 0]);
        let mut read = -c_long::from(libc::EINTR);
        while read == -c_long::from(libc::EINTR) {
            read = system_call(libc::SYS_read, [gate_reader, (&raw mut byte).expose_provenance(), 1, 0]);
        }
        if read == 1 {
            for fd in 0..3 {
                if data.closed >> fd & 1 == 1 {
                    system_call(libc::SYS_close, [fd, 0, 0, 0]);
                }
            }
            data.restore_signals();
            let message = [EXEC_FAILED, data.exec() as u8];
            system_call(libc::SYS_write, [failures, message.as_ptr().expose_provenance(), message.len(), 0]);
        }
        loop {
            system_call(libc::SYS_exit_group, [127, 0, 0, 0]);
        }
    }
}

impl ChildData {
    /// Does what [`Inheritance::restore`] does. Dispositions are not shared with the keeper.
    fn restore_signals(&self) {
        // The kernel's signal sets have 64 bits, and the C library's larger ones start with those.
        const SET_SIZE: usize = 8;
        let set_disposition = |signal: i32, is_ignored: bool| {
            // The kernel's `sigaction` has a handler, flags, a restorer and a mask.
            let action = [if is_ignored { libc::SIG_IGN } else { libc::SIG_DFL }, 0, 0, 0];
            let arguments = [signal as usize, action.as_ptr().expose_provenance(), 0, SET_SIZE];
            // SAFETY: the action outlives the call, and neither disposition runs any code.
            unsafe { system_call(libc::SYS_rt_sigaction, arguments) };
        };
        set_disposition(libc::SIGPIPE, self.signals.ignore_pipe);
        if self.signals.ignore_child {
            set_disposition(libc::SIGCHLD, true);
        }
        let mask = (&raw const self.signals.mask).expose_provenance();
        // SAFETY: the mask outlives the call.
        unsafe { system_call(libc::SYS_rt_sigprocmask, [libc::SIG_SETMASK as usize, mask, 0, SET_SIZE]) };
    }

    /// Returns only with the error number that `execvp` would give.
    fn exec(&mut self) -> i32 {
        let environment = self.environment.as_ptr().expose_provenance();
        let exec = |program: &CStr, arguments: &[*const c_char]| {
            let [program, arguments] = [program.as_ptr().expose_provenance(), arguments.as_ptr().expose_provenance()];
            // SAFETY: both lists hold C strings, and end with a null.
            -unsafe { system_call(libc::SYS_execve, [program, arguments, environment, 0]) } as i32
        };
        let mut reported = libc::ENOENT;
        for place in &self.places {
            match exec(place, &self.arguments[1..]) {
                libc::ENOEXEC => {
                    self.arguments[1] = place.as_ptr();
                    return exec(SHELL, &self.arguments);
                }
                absent @ (libc::ENOENT | libc::ENOTDIR | libc::ESTALE | libc::ENODEV | libc::ETIMEDOUT) => {
                    reported = if reported == libc::EACCES { reported } else { absent };
                }
                libc::EACCES => reported = libc::EACCES,
                other => return other,
            }
        }
        reported
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_looked_for_in_each_folder_and_a_path_is_not() {
        assert_eq!(places(c"make", b"/bin::tools"), [c"/bin/make", c"make", c"tools/make"]);
        assert_eq!(places(c"./make", b"/bin"), [c"./make"]);
    }
}
