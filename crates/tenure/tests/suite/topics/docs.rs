//! The commands that the manual shows. `docs/contributing.md` says how a block is marked.
//!
//! Each page is followed from top to bottom. Tenure is real, and the reader's project
//! is played by [`STAND_INS`]. A unit test of `cli` parses the commands that can't run here.

use std::fs;
use std::path::Path;

use crate::support::*;

/// The port that the manual speaks of. A free one takes its place.
const PORT: &str = "5173";
/// How the commands start that build or check the project itself.
const OF_THE_CHECKOUT: [&str; 6] = ["cargo ", "TENURE_TEST_", "scripts/", "bench/", "packaging/", ".ci/"];
/// Each command has a shell of its own, which starts in the folder where the last one ended.
const PROLOGUE: &str = r#"exec 2>&1; PATH=$PWD/stand-ins:$PATH; note=$PWD/stand-ins/folder
    if [ -e "$note" ]; then cd "$(<"$note")" || exit; fi; trap 'pwd >"$note"' EXIT"#;
const STAND_INS: [(&str, &str); 4] = [
    (
        "npx",
        r#"case $1 in vite) exec fixture site ;; playwright) exec curl -fs -o /dev/null "$TENURE_URL_WEB" ;; esac; exit 127"#,
    ),
    ("npm", "exit 0"),
    ("cargo", "exit 0"),
    ("claude", "exit 0"),
];

pub fn register(suite: &mut Suite) {
    suite.add(tests![every_block_is_accounted_for, every_link_leads_somewhere].needs(Need::Checkout));
    suite.add(tests![every_page_is_in_the_index, the_guide_needs_no_internal_words].needs(Need::Checkout));
    for (name, page) in pages() {
        let steps: Vec<Step> = blocks(&page).iter().filter(|block| block.is_run()).flat_map(steps).collect();
        if steps.is_empty() {
            continue;
        }
        let uses = |word: &str| steps.iter().any(|step| step.command.contains(word));
        let optional =
            [("--fence", Need::Fence), ("python3", Need::Program("python3")), ("git ", Need::Program("git"))];
        let needs = optional.into_iter().filter(|(word, _)| uses(word)).map(|(_, need)| need);
        let needs: Vec<_> = needs.chain(["bash", "curl"].map(Need::Program)).collect();
        let test = Tests::default().with(format!("docs::follow::{name}"), move |world| follow(world, &steps));
        suite.add(needs.into_iter().fold(test.by(User::Ordinary), Tests::needs));
    }
}

/// Each page's path in the checkout, and its text.
fn pages() -> Vec<(String, String)> {
    let (mut pending, mut pages) = (vec!["README.md".to_owned(), "docs".to_owned()], Vec::new());
    while let Some(name) = pending.pop() {
        let path = checkout().join(&name);
        if let Ok(entries) = fs::read_dir(&path) {
            pending.extend(entries.flatten().map(|entry| format!("{name}/{}", entry.file_name().display())));
        } else if name.ends_with(".md")
            && let Ok(text) = fs::read_to_string(path)
        {
            pages.push((name, text));
        }
    }
    pages.sort();
    pages
}

struct Block<'a> {
    /// Its commands follow `$ `, and all their output is shown.
    is_console: bool,
    mark: &'a str,
    text: String,
}

impl Block<'_> {
    fn is_run(&self) -> bool {
        self.mark == "run" || self.mark.starts_with("file=")
    }
}

/// The shell blocks, the set-up that is hidden in `<!-- first: COMMAND -->`, and the files that are marked `file=NAME`.
fn blocks(page: &str) -> Vec<Block<'_>> {
    let (mut lines, mut blocks) = (page.lines().map(str::trim_start), Vec::new());
    while let Some(line) = lines.next() {
        if let Some(command) = line.strip_prefix("<!-- first: ").and_then(|rest| rest.strip_suffix(" -->")) {
            blocks.push(Block { is_console: false, mark: "run", text: command.into() });
        } else if let Some(info) = line.strip_prefix("```") {
            let (language, mark) = info.split_once(' ').unwrap_or((info, ""));
            let text = Vec::from_iter(lines.by_ref().take_while(|line| *line != "```")).join("\n");
            if matches!(language, "sh" | "bash" | "shell" | "console") {
                blocks.push(Block { is_console: language == "console", mark, text: text.replace("\\\n", "") });
            } else if mark.starts_with("file=") {
                blocks.push(Block { is_console: false, mark, text });
            }
        }
    }
    blocks
}

struct Step {
    command: String,
    status: i32,
    output: Option<String>,
}

fn steps(block: &Block<'_>) -> Vec<Step> {
    let step = |command: &str, output| {
        let stated =
            command.split_once("# exits ").and_then(|(_, rest)| rest.split([' ', ':', ',']).next()?.parse().ok());
        Step { command: command.into(), status: stated.unwrap_or(0), output }
    };
    if let Some(name) = block.mark.strip_prefix("file=") {
        return vec![step(&format!("cat >{name} <<'END'\n{}\nEND", block.text), None)];
    }
    if !block.is_console {
        return block.text.lines().map(|line| step(line, None)).collect();
    }
    let exchange = |text: &str| {
        let (command, output) = text.split_once('\n').unwrap_or((text, ""));
        step(command, Some(output.into()))
    };
    format!("\n{}", block.text).split("\n$ ").skip(1).map(exchange).collect()
}

fn follow(world: &World, steps: &[Step]) {
    world.run("mkdir stand-ins").exits(0);
    for (program, script) in STAND_INS {
        // A shell writes it: another test's fork could hold a descriptor of ours, and then it could not be run.
        let write = format!("printf '#!/bin/sh\\n%s\\n' \"$0\" >stand-ins/{program} && chmod +x stand-ins/{program}");
        world.sh(write).arg(script).run().exits(0);
    }
    let port = spare_port().to_string();
    for Step { command, status, output } in steps {
        let script = format!("{PROLOGUE}\n{}", command.replace(PORT, &port));
        let finished = world.command("bash -o pipefail -c").arg(script).run();
        finished.exits(*status);
        if let Some(shown) = output {
            let (shown, printed) = (steady(shown), steady(&finished.stdout));
            assert!(fits(&shown, &printed), "the page shows {shown:?}, and {printed:?} was printed");
        }
    }
    for session in world.run("tenure session list --json").exits(0).list() {
        world.run(format!("tenure session end {}", text(&session["name"]))).exits(0);
    }
    world.wait_until_nothing_left();
}

/// Output without what differs between runs: ports, PIDs and the widths of columns.
fn steady(output: &str) -> String {
    let words = output.split_whitespace().collect::<Vec<_>>().join(" ");
    regex_lite::Regex::new(r"\d{3,}|pid \d+").unwrap().replace_all(&words, "#").into_owned()
}

/// `…` stands for any text.
fn fits(shown: &str, printed: &str) -> bool {
    let pattern = Vec::from_iter(shown.split('…').map(regex_lite::escape)).join(".*");
    regex_lite::Regex::new(&format!("^{pattern}$")).unwrap().is_match(printed)
}

fn every_block_is_accounted_for(_: &World) {
    for (name, page) in pages() {
        for block in blocks(&page) {
            let commands = steps(&block).into_iter().map(|step| step.command);
            for command in commands.filter(|command| !command.is_empty() && !command.starts_with('#')) {
                let is_marked = block.is_run() || block.mark.starts_with("needs=");
                let is_own = OF_THE_CHECKOUT.iter().any(|start| command.starts_with(start));
                assert!(is_marked || is_own, "{name}: put `run` or `needs=WHAT` after the ``` before: {command}");
                let program = command.split(' ').next().unwrap();
                assert!(!is_own || !program.contains('/') || checkout().join(program).exists(), "{name}: {command}");
            }
        }
    }
}

fn every_link_leads_somewhere(_: &World) {
    let anchor = |heading: &str| {
        let kept = heading.trim().chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        kept.collect::<String>().to_lowercase().replace(' ', "-")
    };
    let mut broken = Vec::new();
    for (name, page) in pages() {
        let links = page.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, place) = link.split_once('#').unwrap_or((link, ""));
            let own = checkout().join(&name);
            let path = if file.is_empty() { own } else { own.parent().map(Path::to_owned).unwrap().join(file) };
            let target = fs::read_to_string(&path).unwrap_or_default();
            let mut headings = target.lines().filter(|line| line.starts_with('#')).map(|it| it.trim_start_matches('#'));
            if !path.exists() || !(place.is_empty() || headings.any(|heading| anchor(heading) == place)) {
                broken.push(format!("{name}: {link}"));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

fn every_page_is_in_the_index(_: &World) {
    let index = fs::read_to_string(checkout().join("docs/README.md")).unwrap();
    for (name, _) in pages() {
        if let Some(page) = name.strip_prefix("docs/") {
            assert!(page == "README.md" || index.contains(&format!("]({page})")), "docs/README.md lacks {page}");
        }
    }
}

/// A user can do every job without knowing which processes Tenure has.
fn the_guide_needs_no_internal_words(_: &World) {
    let internal = regex_lite::Regex::new(r"(?i)\b(front|keeper|guard)s?\b").unwrap();
    let mut guide = pages();
    guide.retain(|(name, _)| name.starts_with("docs/guide/") || name == "README.md");
    assert!(guide.len() > 1, "the guide is missing");
    for (name, page) in guide {
        for line in page.lines() {
            assert!(!internal.is_match(line), "{name}: {line}");
        }
    }
}
