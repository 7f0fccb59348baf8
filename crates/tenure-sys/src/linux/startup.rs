//! The parts of [`crate::startup`] that are Linux's own.

use std::path::PathBuf;

use crate::startup::observe;

/// A program that contains this crate: the running one, unless the crate was loaded as a shared
/// library, where another run of the host would not reach it.
pub fn own_program() -> PathBuf {
    unsafe extern "C" fn in_first_object(
        object: *mut libc::dl_phdr_info,
        _: usize,
        _: *mut libc::c_void,
    ) -> libc::c_int {
        // SAFETY: the loader passes a valid description, with `dlpi_phnum` program headers.
        let (base, headers) = unsafe {
            ((*object).dlpi_addr, std::slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into()))
        };
        let here = (observe as fn() as usize).wrapping_sub(base as usize);
        let inside = headers.iter().any(|header| {
            header.p_type == libc::PT_LOAD && here.wrapping_sub(header.p_vaddr as usize) < header.p_memsz as usize
        });
        if inside { 1 } else { 2 }
    }
    // SAFETY: the callback ignores its data. It never returns 0, so it sees the executable alone.
    let linked_in = unsafe { libc::dl_iterate_phdr(Some(in_first_object), std::ptr::null_mut()) } == 1;
    // The link works even after the file has been replaced or deleted.
    if linked_in { "/proc/self/exe" } else { "tenure" }.into()
}

/// Whether this program was started with raised privileges, and so must not obey its environment.
pub fn is_privileged_exec() -> bool {
    // SAFETY: the call takes and returns an integer.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// The shared objects that this program runs with, each with whether it is the loader. None if it is static.
pub fn shared_objects() -> Vec<(PathBuf, bool)> {
    unsafe extern "C" fn note(object: *mut libc::dl_phdr_info, _: usize, found: *mut libc::c_void) -> libc::c_int {
        // SAFETY: the loader passes a valid description, whose name is null or a C string, and our own vector.
        unsafe {
            let name = (!(*object).dlpi_name.is_null()).then(|| std::ffi::CStr::from_ptr((*object).dlpi_name));
            // The executable has no name here with glibc, and is /proc/self/exe with musl. The vDSO has no path.
            let is_library = |name: &&str| name.contains('/') && *name != "/proc/self/exe";
            if let Some(path) = name.and_then(|name| name.to_str().ok()).filter(is_library) {
                let is_loader = (*object).dlpi_addr == libc::getauxval(libc::AT_BASE);
                (*found.cast::<Vec<(PathBuf, bool)>>()).push((path.into(), is_loader));
            }
        }
        0
    }
    let mut found: Vec<(PathBuf, bool)> = Vec::new();
    // SAFETY: the callback takes its data for this vector, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut found).cast()) };
    found
}

/// This process's arguments. Before `main`, `std::env::args` is empty with musl.
pub fn own_arguments() -> std::io::Result<Vec<std::ffi::OsString>> {
    use std::os::unix::ffi::OsStrExt;
    let line = std::fs::read("/proc/self/cmdline")?;
    let words = line.strip_suffix(b"\0").unwrap_or(&line).split(|byte| *byte == 0);
    Ok(words.map(|word| std::ffi::OsStr::from_bytes(word).into()).collect())
}
