//! The `tenure-conform` program: it grades a process supervisor from outside. This is no API.
//!
//! A *trial* plays one scenario in a process of its own and writes down what the kernel and the
//! observer's receiver saw. A *row* is a pure function from that evidence to a verdict, so `verify`
//! can compute it again. `docs/internals/conform.md` has the formats.
#![cfg(target_os = "linux")]

mod cli;
mod clients;
mod evidence;
mod fixture;
mod grade;
mod http;
mod kernel;
mod progress;
mod report;
mod run;
mod scenarios;
mod score;
mod stage;
mod standin;
mod subject;
mod sys;
mod text;
mod wire;

#[doc(hidden)]
pub use cli::main;
