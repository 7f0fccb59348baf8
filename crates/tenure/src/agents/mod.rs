//! Hooks and an MCP server for the clients of coding agents. `docs/reference/clients.md` describes them.

mod briefing;
mod claude_settings;
pub(crate) mod client;
mod client_process;
mod disk;
mod event;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
pub(crate) mod hook;
mod hook_line;
pub(crate) mod init;
mod kill_targets;
mod kills;
pub(crate) mod mcp;
mod reported;
mod sender;
mod shell_sandbox;
mod stop_summary;
mod transcript;
