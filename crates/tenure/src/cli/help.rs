//! The layout of the help: the verbs by job, and examples under each.

use clap::Command;

use super::{JOBS, VERBS, examples};

/// clap can only list all verbs under one heading, so the list is written into the template of the help.
pub(super) fn group_by_job(parser: Command) -> Command {
    let (header, literal) = (parser.get_styles().get_header(), parser.get_styles().get_literal());
    let width = VERBS.iter().map(|name| name.len()).max().unwrap_or_default();
    let mut template = String::from("{about}\n\n{usage-heading} {usage}\n");
    for (job, names) in JOBS {
        template += &format!("\n{header}{job}:{header:#}\n");
        for name in *names {
            if let Some(about) = parser.find_subcommand(name).and_then(Command::get_about) {
                template += &format!("  {literal}{name:width$}{literal:#}  {about}\n");
            }
            if let Some(example) = examples::of(name).first() {
                template += &format!("  {:width$}    $ {example}\n", "");
            }
        }
    }
    template += &format!("\n{header}Options:{header:#}\n{{options}}\n\n");
    template += "Run `tenure help COMMAND` for the options of one command.\n";
    parser.help_template(template)
}

/// Ends the help of a verb, and that of each verb under it, with its examples.
pub(super) fn add_examples(verb: Command) -> Command {
    let name = verb.get_name().to_owned();
    end_with_examples(verb, &name).mut_subcommands(|inner| {
        let path = format!("{name} {}", inner.get_name());
        end_with_examples(inner, &path)
    })
}

fn end_with_examples(verb: Command, path: &str) -> Command {
    let (header, lines) = (*verb.get_styles().get_header(), examples::of(path));
    let title = if lines.len() == 1 { "Example" } else { "Examples" };
    verb.after_help(format!("{header}{title}:{header:#}\n  {}", lines.join("\n  ")))
}
