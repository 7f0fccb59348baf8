//! `tenure doctor`: shows whether Tenure works here, what this machine offers, and how to get what it lacks.

pub(super) mod fixture;
mod proof;

use clap::Args;
use tenure_core::api::doctor::{self, Check, Diagnosis, System};
use tenure_core::api::say;
use tenure_core::model::error::{Error, Result};

use super::table::{Cell, Tone, list};
use super::{Common, Format};

#[derive(Args)]
pub(super) struct Arguments {
    /// Exit 1 unless these are available, such as cgroup,fence
    #[arg(long, value_name = "WHAT,…", value_delimiter = ',')]
    require: Vec<String>,
    #[command(flatten)]
    format: Format,
}

pub(super) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    let caller = common.caller()?;
    let mut diagnosis = doctor::diagnose(&caller, &arguments.require);
    diagnosis.checks.extend(proof::checks(doctor::state_folder(&caller)));
    let find = |name: &String| {
        diagnosis.checks.iter().find(|check| check.name == name).ok_or_else(|| {
            let names: Vec<_> = diagnosis.checks.iter().map(|check| check.name).collect();
            Error::usage(format!("--require: '{name}' is not one of {}", names.join(", ")))
        })
    };
    let mut missing: Vec<&Check> = arguments.require.iter().map(find).collect::<Result<_>>()?;
    missing.retain(|check| !check.available);
    arguments.format.print(&diagnosis, || describe(&diagnosis))?;
    for check in &missing {
        say(format_args!("{} is required, and is not available: {}", check.name, check.detail));
    }
    Ok(u8::from(!missing.is_empty()))
}

fn describe(diagnosis: &Diagnosis) -> String {
    let mut text = list(diagnosis.checks.iter().flat_map(rows));
    let System { tenure, os, release, arch, .. } = &diagnosis.system;
    text += &format!("\nThis is Tenure {tenure} on {os} {release}, {arch}.\n");
    if diagnosis.checks.iter().any(|check| check.name == proof::RUN && check.available) {
        text + &format!("A run here uses the {} back end, in session {}.\n", diagnosis.backend, diagnosis.session)
    } else {
        text + "No run works here.\n"
    }
}

fn rows(check: &Check) -> impl Iterator<Item = [Cell; 3]> {
    let state = if check.available { Cell::toned("yes", Tone::Good) } else { Cell::toned("no", Tone::Doubt) };
    let fix = check.fix.map(|fix| [Cell::new(""), Cell::new(""), Cell::new(format_args!("To get it: {fix}"))]);
    std::iter::once([Cell::toned(check.name, Tone::Heading), state, Cell::new(&check.detail)]).chain(fix)
}
