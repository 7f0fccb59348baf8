//! `tenure shim`: installs, removes, lists and runs the wrappers that send programs into a slice.

use std::ffi::OsString;

use clap::{Args, Subcommand};
use tenure_core::api::say;
use tenure_core::api::shim::{self, Places, Shim};
use tenure_core::model::error::Result;
use tenure_core::model::shim::{Program, Terms};
use tenure_core::model::slice::SliceName;
use tenure_core::model::slot::Slot;
use tenure_core::model::text::shell_word;

use super::table::{Cell, Tone, table};
use super::{Common, Format, output};

#[derive(Args)]
#[command(subcommand_required = true, arg_required_else_help = true)]
pub(super) struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Write shims that send these programs into a slice
    Install {
        /// The programs, such as cargo or make
        #[arg(value_name = "PROGRAM", required = true)]
        programs: Vec<Program>,
        #[command(flatten)]
        destination: Destination,
        #[command(flatten)]
        format: Format,
    },
    /// Remove shims
    Remove {
        /// The programs whose shims to remove
        #[arg(value_name = "PROGRAM", required = true)]
        programs: Vec<Program>,
        #[command(flatten)]
        format: Format,
    },
    /// List the shims, and when each last ran its program outside its slice
    List(Format),
    /// Run a command as a shim would, for git hooks: in the slice if possible, and in any case
    Run {
        #[command(flatten)]
        destination: Destination,
        /// The program and its arguments
        #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
}

#[derive(Args)]
struct Destination {
    /// The slice to run in
    #[arg(long, value_name = "NAME", default_value = "build")]
    slice: SliceName,
    /// Also wait until fewer than N workloads hold this slot [default N: 1]
    #[arg(long, value_name = "NAME[=N]")]
    slot: Option<Slot>,
}

impl From<Destination> for Terms {
    fn from(Destination { slice, slot }: Destination) -> Self {
        Self { slice, slot }
    }
}

pub(super) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    let (places, format) = match arguments.action {
        Action::Run { destination, command } => {
            return Ok(shim::run::run(&destination.into(), common.session.clone(), command));
        }
        Action::Install { programs, destination, format } => {
            let places = Places::find()?;
            shim::install(&places, &programs, &destination.into())?;
            (places, format)
        }
        Action::Remove { programs, format } => {
            let places = Places::find()?;
            shim::remove(&places, &programs)?;
            (places, format)
        }
        Action::List(format) => (Places::find()?, format),
    };
    let shims = shim::list(&common.caller()?, &places)?;
    format.print(&shims, || {
        if shims.is_empty() {
            "No shims.\n".into()
        } else {
            table(["PROGRAM", "SLICE", "SLOT", "STATE", "LAST MISS"], shims.iter().map(row))
        }
    })?;
    if !format.json && shims.iter().any(|shim| shim.path.is_some() && !shim.active) {
        let folder = places.folder.to_string_lossy();
        say(format_args!(
            "to use them, put this in your shell's profile: export PATH={}:\"$PATH\"",
            shell_word(&folder)
        ));
    }
    Ok(0)
}

fn row(shim: &Shim) -> [Cell; 5] {
    let state = match (&shim.path, shim.active) {
        (None, _) => Cell::new("no shim"),
        (_, true) => Cell::toned("active", Tone::Good),
        (_, false) => Cell::toned("not first on PATH", Tone::Doubt),
    };
    let miss = shim.last_miss.as_ref().map(|miss| format!("{}: {}", output::ago(miss.time), miss.reason));
    let (slice, slot) = (Cell::optional(shim.slice.as_ref()), Cell::optional(shim.slot.as_ref()));
    [Cell::new(&shim.program), slice, slot, state, Cell::optional(miss)]
}
