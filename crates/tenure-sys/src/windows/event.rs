//! Events that stay set until they are reset.

use std::io;
use std::os::windows::io::{AsHandle, AsRawHandle, BorrowedHandle, OwnedHandle};
use std::ptr::null;

use windows_sys::Win32::System::Threading::{CreateEventW, EVENT_MODIFY_STATE, OpenEventW, ResetEvent, SetEvent};

use super::fd::{AsFd, BorrowedFd};
use super::{by_name, owned};

pub struct Event(OwnedHandle);

impl Event {
    pub(super) fn new() -> io::Result<Self> {
        // SAFETY: both pointers may be null, and the result is a new handle.
        unsafe { owned(CreateEventW(null(), 1, 0, null())) }.map(Self)
    }

    pub(super) fn named(name: &str) -> io::Result<Self> {
        // SAFETY: the name ends with a NUL, and the result is a new handle.
        by_name(name, |name| unsafe { owned(CreateEventW(null(), 1, 0, name)) }).map(Self)
    }

    /// Opens an existing event, with only the right to set it.
    pub(super) fn open(name: &str) -> io::Result<Self> {
        // SAFETY: the name ends with a NUL, and the result is a new handle.
        by_name(name, |name| unsafe { owned(OpenEventW(EVENT_MODIFY_STATE, 0, name)) }).map(Self)
    }

    pub(super) fn set(&self) {
        // SAFETY: the handle is open.
        unsafe { SetEvent(self.0.as_raw_handle()) };
    }

    pub(super) fn reset(&self) {
        // SAFETY: the handle is open.
        unsafe { ResetEvent(self.0.as_raw_handle()) };
    }
}

impl AsHandle for Event {
    fn as_handle(&self) -> BorrowedHandle<'_> {
        self.0.as_handle()
    }
}

impl AsFd for Event {
    fn as_fd(&self) -> BorrowedFd<'_> {
        BorrowedFd::Object(self.0.as_handle())
    }
}
