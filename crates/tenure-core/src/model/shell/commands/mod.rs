//! A shell line as a list of simple commands, with what flows into each. Nothing is run.

mod files;
mod values;

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use rable::{Node, NodeKind};

pub use self::values::Start;
use super::syntax::parse;
use super::{MAX_COMMANDS, MAX_NESTING, SHELLS, UNKNOWN, WRAPPERS, is_dash_c};
use crate::model::text::{base_name, shell_line};

/// The places in the list of the commands whose output a value was made from.
type Sources = BTreeSet<usize>;

#[derive(Debug, Clone, Default)]
struct Word {
    text: String,
    sources: Sources,
}

/// A command without its wrappers.
#[derive(Debug)]
pub struct Simple {
    words: Vec<String>,
    /// What its arguments came from, by substitution, a variable or `xargs`.
    pub sources: Sources,
    /// What its input came from.
    pub input: Sources,
    /// The folder that it runs in, if the line's [`Start`] is known and has led there.
    pub folder: Option<String>,
    /// It is the command of a `tenure` verb that has `--private-ports`.
    pub has_private_ports: bool,
}

impl Simple {
    pub fn program(&self) -> &str {
        base_name(&self.words[0])
    }

    /// Its arguments.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.words[1..].iter().map(String::as_str)
    }
}

/// Every command that the line might run, each after those that it draws on. Empty for a line
/// that is no valid Bash.
pub fn commands(line: &str) -> Vec<Simple> {
    let mut reader = Reader::default();
    reader.script(line, &Sources::new());
    reader.commands
}

/// [`commands`] for a line whose start is known. Its loops and functions are followed with their values.
pub fn commands_from(line: &str, start: Start<'_>) -> Vec<Simple> {
    let mut reader = Reader { start: Some(start), ..Reader::default() };
    reader.set_folder(start.folder.map(String::from));
    reader.script(line, &Sources::new());
    reader.commands
}

#[derive(Default)]
struct Reader<'a> {
    commands: Vec<Simple>,
    variables: HashMap<String, Word>,
    nesting: usize,
    expanded: usize,
    start: Option<Start<'a>>,
    functions: HashMap<String, Rc<Node>>,
    /// How often the body of a loop or a function has been read.
    repeats: usize,
    /// A file has been sourced, which may have set any variable.
    has_sourced: bool,
    files: HashMap<String, files::Written>,
    /// How many conditions decide whether the part in hand runs.
    conditions: usize,
}

impl Reader<'_> {
    fn script(&mut self, line: &str, input: &Sources) -> Sources {
        if self.nesting > MAX_NESTING {
            return Sources::new();
        }
        let (nodes, _) = parse(line).unwrap_or_default();
        self.nesting += 1;
        let output = self.each(&nodes, input);
        self.nesting -= 1;
        output
    }

    fn each<'a>(&mut self, nodes: impl IntoIterator<Item = &'a Node>, input: &Sources) -> Sources {
        let mut output = Sources::new();
        for node in nodes {
            output.extend(self.node(node, input));
        }
        output
    }

    /// Returns what the node's output is made from.
    fn node(&mut self, node: &Node, input: &Sources) -> Sources {
        use NodeKind::*;
        match &node.kind {
            If { redirects, .. }
            | While { redirects, .. }
            | Until { redirects, .. }
            | For { redirects, .. }
            | ForArith { redirects, .. }
            | Select { redirects, .. }
            | Case { redirects, .. } => {
                self.redirected(redirects, input, |reader, input| reader.perhaps(|reader| reader.by_kind(node, &input)))
            }
            Subshell { redirects, .. } | BraceGroup { redirects, .. } => {
                self.redirected(redirects, input, |reader, input| reader.by_kind(node, &input))
            }
            _ => self.by_kind(node, input),
        }
    }

    fn by_kind(&mut self, node: &Node, input: &Sources) -> Sources {
        use NodeKind::*;
        if self.commands.len() >= MAX_COMMANDS {
            return Sources::new();
        }
        match &node.kind {
            Command { assignments, words, redirects } => self.simple(assignments, words, redirects, input),
            Pipeline { commands, .. } => commands.iter().fold(input.clone(), |input, next| self.node(next, &input)),
            List { items } => self.list(items, input),
            If { condition, then_body, else_body, .. } => {
                self.each([condition, then_body].into_iter().chain(else_body).map(|node| &**node), input)
            }
            While { condition, body, .. } | Until { condition, body, .. } => self.each([&**condition, body], input),
            For { var, words, body, .. } | Select { var, words, body, .. } => {
                let words: Vec<_> = words.iter().flatten().map(|word| self.word(word)).collect();
                let mut output = Sources::new();
                for value in self.loop_values(words) {
                    self.variables.insert(var.clone(), value);
                    output.extend(self.node(body, input));
                }
                output
            }
            Case { patterns, .. } => self.each(patterns.iter().flat_map(|pattern| &pattern.body), input),
            Function { name, body } if self.start.is_some() => {
                self.functions.insert(name.clone(), Rc::new((**body).clone()));
                Sources::new()
            }
            Subshell { body, .. } => self.subshell(body, input),
            ForArith { body, .. } | Function { body, .. } | BraceGroup { body, .. } => self.node(body, input),
            Negation { pipeline: inner } | Time { pipeline: inner, .. } | Coproc { command: inner, .. } => {
                self.node(inner, input)
            }
            _ => Sources::new(),
        }
    }

    fn simple(&mut self, assignments: &[Node], words: &[Node], redirects: &[Node], input: &Sources) -> Sources {
        // An assignment before a command lasts only for that command.
        let mut shadowed = Vec::new();
        for assignment in assignments {
            let word = self.word(assignment);
            if !words.is_empty()
                && let Some((name, _)) = word.text.split_once('=')
            {
                shadowed.push((name.to_string(), self.variables.get(name).cloned()));
            }
            self.assign(&word);
        }
        let words: Vec<Word> = words.iter().map(|word| self.word(word)).collect();
        let output = self.redirected(redirects, input, |reader, input| reader.command(&words, redirects, input));
        for (name, value) in shadowed.into_iter().rev() {
            match value {
                Some(value) => self.variables.insert(name, value),
                None => self.variables.remove(&name),
            };
        }
        output
    }

    fn command(&mut self, words: &[Word], redirects: &[Node], mut input: Sources) -> Sources {
        let (command, by_xargs) = unwrapped(words);
        let Some((program, arguments)) = command.split_first() else { return input };
        let mut sources: Sources = arguments.iter().flat_map(|word| &word.sources).copied().collect();
        if by_xargs {
            sources.extend(&input);
        }
        let name = base_name(&program.text);
        if let Some(script) = inner_script(name, arguments, redirects) {
            return self.inner(&script, &sources, &input);
        }
        if let Some(output) = self.call(name, arguments, &input) {
            return output;
        }
        let folder = self.folder();
        self.follow_builtin(name, arguments);
        match name {
            "export" | "local" | "declare" | "readonly" => {
                for word in arguments {
                    self.assign(word);
                }
            }
            "read" | "mapfile" | "readarray" => {
                for name in arguments {
                    self.variables.insert(name.text.clone(), Word { text: UNKNOWN.into(), sources: input.clone() });
                }
            }
            _ => {}
        }
        // `tenure run -- COMMAND` and the like run both.
        if name == "tenure"
            && let Some(dashes) = arguments.iter().position(|word| word.text == "--")
        {
            let inner: Vec<_> = arguments[dashes + 1..].iter().map(|word| &word.text).collect();
            let first = self.commands.len();
            self.inner(&shell_line(&inner), &sources, &input);
            let has_flag = |flag: &str| arguments[..dashes].iter().any(|word| word.text == flag);
            for inner in &mut self.commands[first..] {
                inner.has_private_ports |= has_flag("--private-ports") && !has_flag("--best-effort");
            }
        }
        let mut command = command.to_vec();
        if ["cat", "head", "tail"].contains(&name) {
            input.extend(self.take_written(&mut command));
        }
        let output = &(&sources | &input) | &Sources::from([self.commands.len()]);
        let words = command.into_iter().map(|word| word.text).collect();
        self.commands.push(Simple { words, sources, input, folder, has_private_ports: false });
        output
    }

    /// A script that was put together from `sources`.
    fn inner(&mut self, script: &str, sources: &Sources, input: &Sources) -> Sources {
        let first = self.commands.len();
        let output = self.script(script, input);
        for inner in &mut self.commands[first..] {
            inner.sources.extend(sources);
        }
        output
    }
}

/// The command that the wrappers lead to, and whether `xargs` is among them.
fn unwrapped(mut words: &[Word]) -> (&[Word], bool) {
    let mut by_xargs = false;
    while let Some((first, mut rest)) = words.split_first() {
        let program = base_name(&first.text);
        let Some((_, flags_with_value)) = WRAPPERS.iter().find(|(wrapper, _)| *wrapper == program) else { break };
        if program == "command" && rest.first().is_some_and(|flag| flag.text.eq_ignore_ascii_case("-v")) {
            break;
        }
        while let Some(flag) = rest.first().filter(|word| word.text.starts_with('-') || word.text.contains('=')) {
            let length = if flags_with_value.contains(&flag.text.as_str()) { 2 } else { 1 };
            rest = rest.get(length..).unwrap_or_default();
        }
        // The first operand of `timeout` is its duration.
        words = if program == "timeout" { rest.get(1..).unwrap_or_default() } else { rest };
        by_xargs |= program == "xargs";
    }
    (words, by_xargs)
}

fn inner_script(program: &str, arguments: &[Word], redirects: &[Node]) -> Option<String> {
    let texts = || arguments.iter().map(|word| &word.text[..]);
    if program == "eval" {
        return Some(texts().collect::<Vec<_>>().join(" "));
    }
    if !SHELLS.contains(&program) {
        return None;
    }
    let document = redirects.iter().find_map(|redirect| match &redirect.kind {
        NodeKind::HereDoc { content, .. } if texts().all(|flag| flag.starts_with('-')) => Some(&content[..]),
        _ => None,
    });
    texts().skip_while(|flag| !is_dash_c(flag)).nth(1).or(document).map(String::from)
}
