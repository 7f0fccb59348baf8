//! Facts about the machine, for a bug report.

use std::path::{Component, Path, Prefix};

use windows_sys::Wdk::System::SystemServices::RtlGetVersion;
use windows_sys::Win32::System::SystemInformation::OSVERSIONINFOW;

/// Whether this process is in a sandbox of macOS.
pub fn has_sandbox_profile() -> bool {
    false
}

/// `GetVersionExW` would report Windows 8 to a program without a manifest.
pub fn release() -> String {
    let mut found = OSVERSIONINFOW { dwOSVersionInfoSize: size_of::<OSVERSIONINFOW>() as u32, ..Default::default() };
    // SAFETY: the structure states its own size, and outlives the call.
    unsafe { RtlGetVersion(&raw mut found) };
    format!("{}.{}.{}", found.dwMajorVersion, found.dwMinorVersion, found.dwBuildNumber)
}

/// Only a network share is recognised. The full path of a mapped drive names its share.
pub fn file_system(path: &Path) -> Option<String> {
    match path.canonicalize().ok()?.components().next()? {
        Component::Prefix(prefix) if matches!(prefix.kind(), Prefix::VerbatimUNC(..)) => Some("smb".into()),
        _ => None,
    }
}
