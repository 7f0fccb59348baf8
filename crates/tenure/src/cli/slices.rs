//! `tenure slices`: installs, lists and kills systemd slices.

use clap::{Args, Subcommand};
use tenure_core::api::slices::{self, Slice, UnitFile};
use tenure_core::model::caps::format_size;
use tenure_core::model::error::Result;
use tenure_core::model::slice::SliceName;
use tenure_core::model::text::{counted, printable};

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
    /// Add agent.slice and build.slice, with caps, and human.slice; nothing is overwritten
    Install {
        /// Print the unit files instead of writing them
        #[arg(long)]
        print: bool,
        #[command(flatten)]
        format: Format,
    },
    /// List the slices with their caps
    List(Format),
    /// Kill everything in a killable slice, and return once it is gone
    Kill {
        /// The slice, such as agent
        name: SliceName,
        #[command(flatten)]
        format: Format,
    },
}

pub(super) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    match arguments.action {
        Action::Install { print: true, format } => {
            let files = slices::unit_files()?;
            let titled = |file: &UnitFile| format!("# {}\n{}", printable(&file.path.to_string_lossy()), file.text);
            format.print(&files, || Vec::from_iter(files.iter().map(titled)).join("\n")).map(|()| 0)
        }
        Action::Install { print: false, format } => {
            let files = slices::install()?;
            format.print(&files, || files.iter().map(installed).chain([how_to_join()]).collect()).map(|()| 0)
        }
        Action::List(format) => {
            let slices = slices::list()?;
            let headings = ["SLICE", "STATE", "KILLABLE", "PROCESSES", "MEMORY", "CAPS"];
            format.print(&slices, || table(headings, slices.iter().map(row))).map(|()| 0)
        }
        Action::Kill { name, format } => kill(name, format, common),
    }
}

fn installed(file: &UnitFile) -> String {
    if file.written {
        format!("Wrote {}\n", printable(&file.path.to_string_lossy()))
    } else {
        format!("Kept {}, which exists already\n", file.name)
    }
}

fn how_to_join() -> String {
    let user = if slices::is_system() { "" } else { " --user" };
    format!(
        "\nRun an agent under the caps:\n  tenure session run --slice agent -- COMMAND\n\
         To put your own terminal in human.slice, make this the command that it starts:\n  \
         systemd-run{user} --scope --quiet --slice=human \"$SHELL\"\n"
    )
}

fn row(slice: &Slice) -> [Cell; 6] {
    let state = match (slice.active, slice.installed) {
        (true, _) => "active",
        (false, true) => "idle",
        (false, false) => "not installed",
    };
    let caps = match slice.limits.map(|held| (held, slice.configured.only(|cap| !held.has(cap)))) {
        Some((held, missing)) if !missing.is_empty() => {
            Cell::toned(format_args!("{held}; not enforced: {missing}"), Tone::Doubt)
        }
        Some((held, _)) => Cell::new(held),
        None => Cell::new(slice.configured),
    };
    [
        Cell::new(&slice.name),
        Cell::new(state),
        Cell::new(if slice.killable { "yes" } else { "no" }),
        Cell::new(slice.processes),
        Cell::optional(slice.memory_bytes.map(format_size)),
        caps,
    ]
}

fn kill(name: SliceName, format: Format, common: &Common) -> Result<u8> {
    let killed = slices::kill(&common.caller()?, name)?;
    format.print(&killed, || {
        let mut text: String = killed.records.iter().map(output::ending).collect();
        if killed.others > 0 {
            text += &format!("Killed {}.\n", counted(killed.others, "other process", "other processes"));
        }
        let state = if killed.empty { "is empty" } else { "still holds processes that KILL did not end" };
        text + &format!("{} {state}.\n", killed.slice)
    })?;
    Ok(if killed.empty { output::code_for_cleanup(&killed.records) } else { 2 })
}
