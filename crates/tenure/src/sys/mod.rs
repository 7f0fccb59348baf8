//! Thin, safe wrappers over the operating system. This is the only place for `unsafe`.
//!
//! Each system has a folder that offers the same modules, and is chosen here.
#![allow(unsafe_code)]

pub(crate) mod confinement;
#[cfg(target_os = "macos")]
mod darwin;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(unix)]
mod unix;
#[cfg(fuzzing)]
pub(crate) use linux::fuzz;
#[cfg(unix)]
pub(crate) use unix::*;
#[cfg(windows)]
mod windows;
#[cfg(windows)]
pub(crate) use windows::*;

#[cfg(not(any(target_os = "linux", target_os = "macos", windows)))]
compile_error!("Tenure runs on Linux, macOS and Windows only");
