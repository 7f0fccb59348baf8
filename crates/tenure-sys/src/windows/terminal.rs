//! The console of a full-screen verb.

use std::io;
use std::os::windows::io::{AsHandle, AsRawHandle, BorrowedHandle};

use windows_sys::Win32::System::Console::*;

use super::checked;
use crate::log::LogFailure;

/// Returns the mode as it was.
fn change_mode(stream: impl AsRawHandle, change: impl FnOnce(u32) -> u32) -> io::Result<u32> {
    let mut before = 0;
    // SAFETY: the kernel checks the handle, and `before` outlives the call.
    unsafe {
        checked(GetConsoleMode(stream.as_raw_handle(), &raw mut before))?;
        checked(SetConsoleMode(stream.as_raw_handle(), change(before)))?;
    }
    Ok(before)
}

/// Whether the terminal on stdout takes escape sequences. A console does once it is asked to.
pub fn takes_escapes() -> bool {
    change_mode(io::stdout(), |mode| mode | ENABLE_PROCESSED_OUTPUT | ENABLE_VIRTUAL_TERMINAL_PROCESSING).is_ok()
}

/// While it lives, keys arrive one by one and are not echoed. Ctrl-C is a key like any other.
pub struct RawMode(u32);

impl RawMode {
    pub fn enter() -> io::Result<Self> {
        if !takes_escapes() {
            return Err(io::Error::other("it is no console that takes escape sequences"));
        }
        let cooked = ENABLE_LINE_INPUT | ENABLE_ECHO_INPUT | ENABLE_PROCESSED_INPUT;
        change_mode(io::stdin(), |mode| mode & !cooked | ENABLE_VIRTUAL_TERMINAL_INPUT).map(Self)
    }

    /// Empty after a hangup. An event that is no key, such as a change of focus, reads as a NUL.
    pub fn typed(&self) -> Vec<u8> {
        let (mut events, mut count) = ([INPUT_RECORD::default(); 256], 0);
        // SAFETY: the pointer and length describe `events`.
        unsafe { ReadConsoleInputW(io::stdin().as_raw_handle(), events.as_mut_ptr(), 256, &raw mut count) };
        let keys = events[..count as usize].iter().filter(|event| u32::from(event.EventType) == KEY_EVENT);
        // SAFETY: the type says that it is a key, and both unions hold only integers.
        let keys = keys.map(|event| unsafe { (event.Event.KeyEvent.bKeyDown, event.Event.KeyEvent.uChar.UnicodeChar) });
        let typed: Vec<u8> = keys.filter(|(down, _)| *down != 0).filter_map(|(_, unit)| unit.try_into().ok()).collect();
        if typed.is_empty() && count > 0 { vec![0] } else { typed }
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        change_mode(io::stdin(), |_| self.0).log_failure();
    }
}

/// The columns and rows that are in view.
pub(super) fn window(console: BorrowedHandle<'_>) -> Option<(u16, u16)> {
    let mut found = CONSOLE_SCREEN_BUFFER_INFO::default();
    // SAFETY: the kernel checks the handle, and `found` outlives the call.
    checked(unsafe { GetConsoleScreenBufferInfo(console.as_raw_handle(), &raw mut found) }).ok()?;
    let SMALL_RECT { Left, Top, Right, Bottom } = found.srWindow;
    Some((Right.abs_diff(Left) + 1, Bottom.abs_diff(Top) + 1))
}

pub fn size() -> (u16, u16) {
    window(io::stdout().as_handle()).unwrap_or((80, 24))
}
