//! The executable's entry point with glibc, which hands the arguments to `std` by itself.
//!
//! It skips Rust's runtime, whose stack-overflow handler reads `/proc/self/maps` at every start.
//! `startup::prepare` does the part of its work that Tenure needs.
#![allow(unsafe_code)]

// SAFETY: with `no_main` this is the only definition of the symbol, and it has C's signature.
#[unsafe(no_mangle)]
extern "C" fn main(_count: std::ffi::c_int, _arguments: *const *const std::ffi::c_char) -> std::ffi::c_int {
    tenure::__main().into()
}
