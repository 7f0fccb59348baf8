//! Thin, safe wrappers over the operating system. This is the only place for `unsafe`.
//!
//! Each system has a folder that offers the same modules, and is chosen here.
#![allow(unsafe_code)]

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
pub(crate) use linux::*;

#[cfg(not(target_os = "linux"))]
compile_error!("Tenure runs on Linux only");
