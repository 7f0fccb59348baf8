use clap::Args;
use tenure_core::api::find::Target;
use tenure_core::api::probe::{self, LocalUrl, Question};
use tenure_core::model::attribution::Acceptance;
use tenure_core::model::error::Result;
use tenure_core::model::spec::parse_http_path;
use tenure_core::model::text::printable;

use super::table::{Cell, Tone};
use super::{Common, Format, output};

#[derive(Args)]
pub(super) struct Arguments {
    /// The service that should answer
    #[arg(value_name = "NAME")]
    service: Target,
    /// The path to ask for [default: that of --url, else /]
    #[arg(long, value_parser = parse_http_path)]
    path: Option<String>,
    /// The generation that should answer [default: the current one]
    #[arg(long, value_name = "N")]
    generation: Option<u64>,
    /// Ask here instead of at the service's own URL
    #[arg(long)]
    url: Option<LocalUrl>,
    #[command(flatten)]
    format: Format,
}

pub(super) fn main(Arguments { service, path, generation, url, format }: Arguments, common: &Common) -> Result<u8> {
    let probed = probe::probe(&common.caller()?, Question { service, generation, url, path })?;
    let tone = match probed.verdict {
        Acceptance::Accepted => Tone::Good,
        Acceptance::Rejected => Tone::Bad,
        _ => Tone::Doubt,
    };
    let verdict = Cell::toned(probed.verdict, tone);
    format.print(&probed, || format!("{}: {}\n", verdict.paint(output::use_colour()), printable(&probed.reason)))?;
    Ok(probed.verdict.exit_code())
}
