//! A shell line as a list of simple commands, with what flows into each. Nothing is run.

mod embedded;
mod files;
pub mod folder;
mod heredocs;
pub(crate) mod interactive;
pub mod script;
pub(crate) mod steps;
mod values;

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use rable::{Node, NodeKind};

pub use self::values::Start;
use super::text::{base_name, shell_line, shell_word};

/// A line beyond these limits is not looked into.
const MAX_LINE: usize = 256 * 1024;
const MAX_BRACKETS: usize = 12;
const MAX_KEYWORDS: usize = 128;
const MAX_COMMANDS: usize = 1024;
/// The limit on the nesting of `sh -c` and `eval`.
const MAX_NESTING: usize = 4;
/// The limit on `;`, `&` and `|`, and on the operators of any arithmetic. Each may add a level to the tree.
const MAX_OPERATORS: usize = 1024;
/// The limit on line breaks. Inside a group, a loop or a substitution, each of those adds a level too.
const MAX_LINE_BREAKS: usize = 2048;
/// The limit on all the text that variables add. Each assignment or loop can multiply it.
const MAX_EXPANSION: usize = 1 << 20;

/// Stands in a word for text that only running the line would give.
pub const UNKNOWN: char = '\u{fffd}';
pub const SHELLS: [&str; 6] = ["sh", "bash", "dash", "zsh", "ksh", "ash"];

/// Programs that run the rest of their arguments, each with its flags that take a value.
const WRAPPERS: [(&str, &[&str]); 17] = [
    ("sudo", &["-u", "-g"]),
    ("doas", &["-u"]),
    ("env", &["-u", "-C"]),
    ("nice", &["-n"]),
    ("timeout", &["-s", "-k"]),
    ("xargs", &["-I", "-n", "-P", "-L", "-d", "-s"]),
    ("npx", &["-p"]),
    ("exec", &["-a"]),
    ("bunx", &[]),
    ("pnpx", &[]),
    ("nohup", &[]),
    ("setsid", &[]),
    ("stdbuf", &[]),
    ("time", &[]),
    ("command", &[]),
    ("builtin", &[]),
    ("busybox", &[]),
];

/// The places in the list of the commands whose output a value was made from.
pub(crate) type Sources = BTreeSet<usize>;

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

/// The words of a line that needs no shell.
pub fn plain_words(line: &str) -> Option<Vec<String>> {
    let words: Vec<_> = line.trim().split(' ').filter(|word| !word.is_empty()).map(String::from).collect();
    let is_plain = |word: &String| shell_word(word) == *word;
    (!words.first()?.contains('=') && words.iter().all(is_plain)).then_some(words)
}

/// `None` for a line that is no valid Bash or is beyond the limits. If it is within them only without the
/// bodies of its here-documents, those come apart from the tree.
fn parse(line: &str) -> Option<(Vec<Node>, Vec<heredocs::Body>)> {
    if is_within_limits(line) {
        return Some((rable::parse(line, true).ok()?, Vec::new()));
    }
    let (shortened, bodies) = heredocs::take_out(line)?;
    if !is_within_limits(&shortened) {
        return None;
    }
    Some((rable::parse(&shortened, true).ok()?, bodies))
}

/// The parser's time grows steeply with the depth of substitutions, and its stack with any nesting.
fn is_within_limits(line: &str) -> bool {
    let may_nest = ["if", "elif", "while", "until", "for", "select", "case", "function", "coproc", "time", "!"];
    let mut keywords = line.split(|c: char| !c.is_alphanumeric() && c != '!').filter(|word| may_nest.contains(word));
    let chaining: &[u8] = if line.contains("((") { b";&|-+!~=?*" } else { b";&|" };
    let operators = line.bytes().filter(|byte| chaining.contains(byte)).count();
    line.len() <= MAX_LINE
        && operators <= MAX_OPERATORS
        && line.matches('\n').count() <= MAX_LINE_BREAKS
        && !brackets_nest_deeper_than(line, MAX_BRACKETS)
        && keywords.nth(MAX_KEYWORDS).is_none()
}

/// Brackets in quotes and comments count too, since the text has not been parsed yet.
fn brackets_nest_deeper_than(text: &str, limit: usize) -> bool {
    let mut depth = 0usize;
    for byte in text.bytes() {
        match byte {
            b'(' | b'{' => depth += 1,
            b')' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > limit {
            return true;
        }
    }
    false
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

    fn word(&mut self, node: &Node) -> Word {
        let (mut word, mut quote) = (Word::default(), None);
        let NodeKind::Word { value, parts, .. } = &node.kind else { return word };
        if parts.is_empty() {
            unquote(value, &mut quote, &mut word.text);
        }
        for part in parts {
            match &part.kind {
                // The parser hands back a substitution as text once it is inside two others.
                NodeKind::WordLiteral { value } if quote != Some('\'') && value.starts_with("$(") => {
                    word.sources.extend(self.script(value[2..].strip_suffix(')').unwrap_or_default(), &Sources::new()));
                    word.text.push(UNKNOWN);
                }
                NodeKind::WordLiteral { value } => unquote(value, &mut quote, &mut word.text),
                NodeKind::AnsiCQuote { decoded, .. } => word.text += decoded,
                NodeKind::BraceExpansion { content } => word.text += &self.braces(content),
                NodeKind::ParamExpansion { param, op, arg } => {
                    let value = self.parameter(param, op.as_deref(), arg.as_deref());
                    self.append(&mut word, value);
                }
                NodeKind::CommandSubstitution { command, .. } => {
                    word.sources.extend(self.subshell(command, &Sources::new()));
                    let value = self.output_of(command);
                    self.append(&mut word, value);
                }
                NodeKind::ProcessSubstitution { command, .. } => {
                    word.sources.extend(self.subshell(command, &Sources::new()));
                    word.text.push(UNKNOWN);
                }
                _ => word.text.push(UNKNOWN),
            }
        }
        self.expand_tilde(value, &mut word);
        word
    }

    fn append(&mut self, word: &mut Word, value: Option<Word>) {
        match value {
            Some(value) if self.expanded + value.text.len() <= MAX_EXPANSION => {
                self.expanded += value.text.len();
                word.text += &value.text;
                word.sources.extend(&value.sources);
            }
            _ => word.text.push(UNKNOWN),
        }
    }
}

/// `quote` is the quotation mark that is open, which carries over to the word's next part.
fn unquote(raw: &str, quote: &mut Option<char>, text: &mut String) {
    let mut chars = raw.chars().peekable();
    while let Some(c) = chars.next() {
        match (c, *quote) {
            ('\'' | '"', None) => *quote = Some(c),
            (_, Some(open)) if c == open => *quote = None,
            ('\\', None) => text.extend(chars.next().filter(|next| *next != '\n')),
            ('\\', Some('"')) => text.push(chars.next_if(|next| "$`\"\\".contains(*next)).unwrap_or(c)),
            _ => text.push(c),
        }
    }
}

/// The command that the wrappers lead to, and whether `xargs` is among them.
fn unwrapped(mut words: &[Word]) -> (&[Word], bool) {
    let mut by_xargs = false;
    while let Some((first, mut rest)) = words.split_first() {
        let program = base_name(&first.text);
        let Some((_, valued)) = WRAPPERS.iter().find(|(wrapper, _)| *wrapper == program) else { break };
        if program == "command" && rest.first().is_some_and(|flag| flag.text.eq_ignore_ascii_case("-v")) {
            break;
        }
        while let Some(flag) = rest.first().filter(|word| word.text.starts_with('-') || word.text.contains('=')) {
            rest = rest.get(1 + usize::from(valued.contains(&&flag.text[..]))..).unwrap_or_default();
        }
        words = rest.get(usize::from(program == "timeout")..).unwrap_or_default();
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
    let is_dash_c = |flag: &&str| flag.starts_with('-') && !flag.starts_with("--") && flag.contains('c');
    let document = redirects.iter().find_map(|redirect| match &redirect.kind {
        NodeKind::HereDoc { content, .. } if texts().all(|flag| flag.starts_with('-')) => Some(&content[..]),
        _ => None,
    });
    texts().skip_while(|flag| !is_dash_c(flag)).nth(1).or(document).map(String::from)
}
