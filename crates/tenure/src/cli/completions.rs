use clap::Args;
use clap_complete::Shell;
use tenure_core::model::error::Result;

use super::{Common, output};

#[derive(Args)]
pub(super) struct Arguments {
    /// The shell that will load it
    shell: Shell,
}

pub(super) fn main(arguments: Arguments, _: &Common) -> Result<u8> {
    // The script is generated in memory, because the generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut super::command(), "tenure", &mut script);
    output::print(script).map(|()| 0)
}
