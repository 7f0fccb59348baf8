//! The flags of a `run` on this machine. `options.rs` declares them, and a test here holds the two together.

use std::ffi::OsString;

use tenure_core::api::defaults::parse_switch;
use tenure_core::model::caps::{parse_cpus, parse_memory, parse_pids};
use tenure_core::model::keep;
use tenure_core::model::names::SessionName;
use tenure_core::model::network::parse_port;
use tenure_core::model::slice::parse_slice;
use tenure_core::model::spec::parse_backend;
use tenure_core::model::time::parse_duration;

use crate::cli::options::parse_label;
use crate::cli::run::Arguments;

/// clap refuses most other flags if they are given twice.
const REPEATABLE: [&str; 2] = ["--label", "--keep"];

#[derive(Debug, Default, PartialEq)]
pub(in crate::cli) struct RunLine {
    pub session: Option<SessionName>,
    pub arguments: Arguments,
}

pub(super) fn recognise(mut words: &[OsString]) -> Option<RunLine> {
    let mut line = RunLine::default();
    let mut seen = Vec::new();
    while words.first()?.as_encoded_bytes().starts_with(b"-") {
        let word = words.split_off_first()?.to_str()?;
        let (flag, value) = match word.split_once('=') {
            Some((flag, value)) => (flag, Some(value)),
            None if word == "--" => break,
            None if word == "-q" => ("--quiet", None),
            None => (word, None),
        };
        if seen.contains(&flag) && !REPEATABLE.contains(&flag) {
            return None;
        }
        seen.push(flag);
        match value {
            Some(value) => line.set_value(flag, value)?,
            None if line.set_switch(flag) => {}
            None => line.set_value(flag, words.split_off_first()?.to_str()?)?,
        }
    }
    line.arguments.options.command = words.to_vec();
    if words.is_empty() { None } else { Some(line) }
}

impl RunLine {
    /// Returns false for a flag that needs a value.
    fn set_switch(&mut self, flag: &str) -> bool {
        let options = &mut self.arguments.options;
        match flag {
            "--quiet" => options.quiet = true,
            "--fail-on-leak" => options.fail_on_leak = true,
            "--die-with-parent" => options.die_with_parent = true,
            "--allow-breakaway" => options.allow_breakaway = true,
            "--fence" => options.fence = Some(true),
            "--best-effort" => options.best_effort = Some(true),
            "--private-ports" => options.network.private_ports = Some(true),
            _ => return false,
        }
        true
    }

    fn set_value(&mut self, flag: &str, value: &str) -> Option<()> {
        // clap may refuse these, or take them for a flag.
        if value.is_empty() || value.starts_with('-') {
            return None;
        }
        let options = &mut self.arguments.options;
        match flag {
            "--session" => self.session = Some(value.parse().ok()?),
            "--name" => self.arguments.name = Some(value.parse().ok()?),
            "--label" => options.labels.push(parse_label(value).ok()?),
            "--record" => options.record = Some(value.into()),
            "--events" => options.events.events = Some(value.into()),
            "--cwd" => options.cwd = Some(value.into()),
            "--timeout" => options.timeout = Some(parse_duration(value).ok()?),
            "--grace" => options.grace = Some(parse_duration(value).ok()?),
            "--signal" => options.signal = Some(value.parse().ok()?),
            "--stop-on" => options.stop_on = parse_list(value, str::parse)?,
            "--on-exit" => options.on_exit = Some(value.parse().ok()?),
            "--ok-codes" => options.ok_codes = parse_list(value, str::parse)?,
            "--attempts" => options.attempts = Some(value.parse().ok()?),
            "--backoff" => options.backoff = Some(parse_duration(value).ok()?),
            "--retry-on" => options.retry_on = parse_list(value, str::parse)?,
            "--keep" => options.keep.push(keep::parse_rules(value).ok()?),
            "--fence" => options.fence = Some(parse_switch(value).ok()?),
            "--private-ports" => options.network.private_ports = Some(parse_switch(value).ok()?),
            "--share-port" => options.network.share_ports = parse_list(value, parse_port)?,
            "--memory" => options.memory = Some(parse_memory(value).ok()?),
            "--pids" => options.pids = Some(parse_pids(value).ok()?),
            "--cpus" => options.cpus = Some(parse_cpus(value).ok()?),
            "--slice" => options.slice = Some(parse_slice(value).ok()?),
            "--best-effort" => options.best_effort = Some(parse_switch(value).ok()?),
            "--slot" => options.slot = Some(value.parse().ok()?),
            "--backend" => options.backend = Some(parse_backend(value).ok()?),
            _ => return None,
        }
        Some(())
    }
}

fn parse_list<T, E>(text: &str, parse: fn(&str) -> Result<T, E>) -> Option<Vec<T>> {
    text.split(',').map(|item| parse(item).ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::super::tests::{is_recognised, lines};
    use crate::cli::verbs;

    /// Each flag takes at least one of these.
    const VALUES: [&str; 16] =
        ["7", "7,9", "+7", "7,", "0", "0.5", "1G", "5s", "web", "a=2", "TERM", "kill", "none", "auto", "false", ""];

    #[test]
    fn every_flag_but_a_containers_is_read_as_clap_reads_it() {
        let mut parser = verbs::root().subcommand(verbs::verb("run").unwrap());
        parser.build();
        let flags = parser.find_subcommand("run").unwrap().get_arguments();
        let local = flags.filter(|flag| flag.get_help_heading() != Some("In a container"));
        let names: Vec<&str> = local.filter_map(clap::Arg::get_long).filter(|name| *name != "help").collect();
        assert!(names.len() > 20, "{names:?}");
        for name in names {
            let mut spellings = vec![format!("--{name}")];
            for value in VALUES {
                spellings.extend([format!("--{name}={value}"), format!("--{name} {value}")]);
            }
            spellings.retain(|flag| is_recognised(&format!("run {flag} -- true")));
            assert!(!spellings.is_empty(), "--{name} has no shortcut");
            for flag in &spellings {
                is_recognised(&format!("run {} {flag} -- true", spellings[0]));
            }
        }
    }

    #[test]
    fn the_command_starts_where_clap_says() {
        let parts = ["--name", "--name web", "--fence", "--quiet", "-q", "--", "true", "-1", "-", ""];
        let recognised: Vec<String> = lines("run", &parts, 4).into_iter().filter(|line| is_recognised(line)).collect();
        for line in ["run true -q", "run --fence true -- -1", "run -q --name web -- --"] {
            assert!(recognised.iter().any(|it| it == line), "{line}");
        }
    }
}
