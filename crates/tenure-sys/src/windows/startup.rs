//! What happens before `main`, and how to run this program again.

use std::path::PathBuf;
use std::ptr::{null, null_mut};

use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT, GetModuleHandleExW,
    GetModuleHandleW,
};

/// Runs `$function` before `main` in every program that links this crate.
#[macro_export]
macro_rules! before_main {
    ($function:path) => {
        #[allow(unsafe_code)]
        const _: () = {
            extern "C" fn run() {
                // SAFETY: this is a constructor.
                $function(unsafe { $crate::startup::BeforeMain::new() });
            }
            // After the C runtime's own constructors, and before those of programs, which end in U.
            #[used]
            #[unsafe(link_section = ".CRT$XCT")]
            static CONSTRUCTOR: extern "C" fn() = run;
        };
    };
}

/// Shows that the program's `main` has not begun.
pub struct BeforeMain(());

impl BeforeMain {
    /// # Safety
    ///
    /// Only a constructor may call this, and the value must not outlive that constructor.
    #[doc(hidden)]
    pub unsafe fn new() -> Self {
        Self(())
    }

    /// Other threads do no harm here, since nothing forks.
    pub fn leave_threads_behind(self) -> std::io::Result<()> {
        Ok(())
    }
}

/// A process can't change the command line that others see.
pub fn set_title(_words: &[&str]) {}

/// Rust's runtime has done all that is needed.
pub fn prepare() {}

/// A program that contains this crate: the running one, unless the crate was loaded in a DLL,
/// where another run of the host would not reach it.
pub fn own_program() -> PathBuf {
    let flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    let mut module = null_mut();
    // SAFETY: with these flags the name is only an address, and no reference is taken. A null name is the executable.
    let linked_in = unsafe {
        GetModuleHandleExW(flags, own_program as *const u16, &raw mut module) != 0 && module == GetModuleHandleW(null())
    };
    match std::env::current_exe() {
        Ok(own) if linked_in => own,
        _ => "tenure.exe".into(),
    }
}

/// No program gains rights by being run with its caller's environment.
pub fn is_privileged_exec() -> bool {
    false
}
