use std::path::PathBuf;

use clap::Args;
use tenure_core::model::error::{Cannot, Result};

use super::Common;

#[derive(Args)]
pub(super) struct Arguments {
    /// Where to put them, such as ~/.local/share/man/man1
    folder: PathBuf,
}

pub(super) fn main(Arguments { folder }: Arguments, _: &Common) -> Result<u8> {
    std::fs::create_dir_all(&folder)
        .and_then(|()| clap_mangen::generate_to(super::command(), &folder))
        .cannot(format_args!("write the man pages to {}", folder.display()))
        .map(|()| 0)
}
