//! Starts the command without copying the keeper's memory, which is a tenth of a short run.
//!
//! As after `vfork`, the child borrows that memory until it execs. But the keeper goes on, since it
//! has to leave the caller's OS session first. So the child touches only its own [`Errand`], and
//! makes no call that could allocate or set `errno`.

use std::arch::asm;
use std::ffi::{CStr, CString, c_char, c_long};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;

use super::spawn::{CLONE_INTO_CGROUP, CloneArgs};
use crate::identity::Pid;
use crate::signals::Inheritance;
use crate::spawn::EXEC_FAILED;

/// In 16-byte units, which is the alignment that a stack needs.
const STACK: usize = 1024;
const SHELL: &CStr = c"/bin/sh";
const DEFAULT_PATH: &str = "/bin:/usr/bin";

/// All that the child needs. It is never freed, since nothing tells the keeper of the exec.
struct Errand {
    /// The two ends of its gate, and where to tell of a failure.
    pipes: [RawFd; 3],
    signals: Inheritance,
    /// Where the program may be, in order.
    places: Vec<CString>,
    /// With a spare place in front, for a script that needs the shell.
    arguments: Vec<*const c_char>,
    environment: Vec<*const c_char>,
}

pub(crate) fn spawn(
    arguments: &[CString],
    signals: Inheritance,
    pipes: [RawFd; 3],
    cgroup: Option<BorrowedFd<'_>>,
) -> io::Result<Pid> {
    let path = std::env::var_os("PATH").unwrap_or(DEFAULT_PATH.into());
    let errand = Box::into_raw(Box::new(Errand {
        pipes,
        signals,
        places: places(&arguments[0], path.as_bytes()),
        arguments: leak([SHELL].into_iter().chain(arguments.iter().map(CString::as_c_str))),
        environment: leak(environment()),
    }));
    let stack: &mut [MaybeUninit<u128>] = Box::leak(Box::new_uninit_slice(STACK));
    let (flags, exit_signal) = (libc::CLONE_VM as u64, libc::SIGCHLD as u64);
    // SAFETY: the stack and the errand are the child's alone, and are never freed.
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
                clone(libc::SYS_clone3, (&raw const args).expose_provenance(), size_of::<CloneArgs>(), errand)
            }
            None => {
                let top = stack.as_mut_ptr_range().end.expose_provenance();
                clone(libc::SYS_clone, (flags | exit_signal) as usize, top, errand)
            }
        }
    };
    if result < 0 { Err(io::Error::from_raw_os_error(-result as i32)) } else { Ok(result as Pid) }
}

/// The search of `execvp`. An empty entry is the current folder.
fn places(program: &CStr, path: &[u8]) -> Vec<CString> {
    let name = program.to_bytes();
    if name.is_empty() || name.contains(&b'/') {
        return vec![program.into()];
    }
    let inside = |folder: &[u8]| [folder, if folder.is_empty() { b"" } else { b"/" }, name].concat();
    path.split(|byte| *byte == b':').filter_map(|folder| CString::new(inside(folder)).ok()).collect()
}

/// Unlike `std::env::vars_os`, this keeps entries that have no `=`.
fn environment<'a>() -> impl Iterator<Item = &'a CStr> {
    unsafe extern "C" {
        static environ: *const *const c_char;
    }
    // SAFETY: the list is null or ends with a null, and the keeper has no other thread to change it.
    (0..).map_while(|index| unsafe {
        (!environ.is_null() && !(*environ.add(index)).is_null()).then(|| CStr::from_ptr(*environ.add(index)))
    })
}

/// A list for `execve`, of copies that are never freed.
fn leak<'a>(words: impl Iterator<Item = &'a CStr>) -> Vec<*const c_char> {
    words.map(|word| CString::from(word).into_raw().cast_const()).chain([std::ptr::null()]).collect()
}

/// The C library has no `clone3` that takes a function, and the child can't return on a new stack.
unsafe fn clone(call: c_long, first: usize, second: usize, errand: *mut Errand) -> c_long {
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
            in("r12") errand,
            lateout("rcx") _,
            lateout("r11") _,
            options(nostack),
        );
    }
    result
}

/// Returns minus the error number, which the C library would put in the keeper's `errno`.
unsafe fn system_call(call: c_long, [first, second, third]: [usize; 3]) -> c_long {
    let result;
    // SAFETY: the caller vouches for the arguments.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") call => result,
            in("rdi") first,
            in("rsi") second,
            in("rdx") third,
            lateout("rcx") _,
            lateout("r11") _,
            options(nostack),
        );
    }
    result
}

extern "C" fn run(errand: &mut Errand) -> ! {
    let [latch, gate, failures] = errand.pipes.map(|fd| fd as usize);
    let mut byte = 0_u8;
    // SAFETY: the descriptors are this process's own copies, and each buffer has the length given.
    unsafe {
        system_call(libc::SYS_close, [gate, 0, 0]);
        let mut read = || system_call(libc::SYS_read, [latch, (&raw mut byte).expose_provenance(), 1]);
        if std::iter::repeat_with(&mut read).find(|result| *result != -c_long::from(libc::EINTR)) == Some(1) {
            // Neither can fail, so neither sets `errno`.
            crate::startup::close_again();
            errand.signals.restore();
            let message = [EXEC_FAILED, errand.exec() as u8];
            system_call(libc::SYS_write, [failures, message.as_ptr().expose_provenance(), message.len()]);
        }
    }
    crate::process::exit_now(127)
}

impl Errand {
    /// Returns only with the error number that `execvp` would give.
    fn exec(&mut self) -> i32 {
        let environment = self.environment.as_ptr().expose_provenance();
        let exec = |program: &CStr, arguments: &[*const c_char]| {
            let [program, arguments] = [program.as_ptr().expose_provenance(), arguments.as_ptr().expose_provenance()];
            // SAFETY: both lists hold C strings, and end with a null.
            -unsafe { system_call(libc::SYS_execve, [program, arguments, environment]) } as i32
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
