//! A bound on the time that backticks can cost the parser.
//!
//! At a backtick that opens a substitution, the parser tries what follows as commands, and goes back if that fails. If a
//! quote, a comment or an expansion is still open at the next backtick, the try runs on into the rest of the text. So each
//! such piece between two backticks can double the time.

use std::ops::Range;

/// The limit on the bytes that those pieces may make the parser read, and also on those that are read to find that out.
const MAX_REREADING: usize = 2 << 20;

/// Returns a text that has all of its commands at the same places, and is quick to parse. `None` if there is none.
pub(super) fn limit_backtracking(text: &str) -> Option<String> {
    let mut unclosed = pieces(text);
    unclosed.retain(|piece| !is_closed(&text[piece.clone()]));
    let mut limited = text.to_owned();
    let doublings = unclosed.len() - make_harmless(&mut limited, &unclosed);
    let allowed = (MAX_REREADING / text.len().max(1)).max(1).ilog2() as usize;
    (doublings <= allowed).then_some(limited)
}

/// Goes through the unclosed pieces until one may be harmful, and returns how many came before that one.
///
/// Most are harmless as they are, because their backtick closes a substitution or is quoted. Parsing the text up to there
/// shows that, and is quick since all earlier ones are harmless. A substitution that is only a comment is made harmless.
fn make_harmless(text: &mut String, unclosed: &[Range<usize>]) -> usize {
    let (mut bytes_read, mut quoted_until) = (0, 0);
    for (index, piece) in unclosed.iter().enumerate() {
        if piece.start <= quoted_until {
            continue;
        }
        bytes_read += piece.start;
        if bytes_read > MAX_REREADING {
            return index;
        }
        let Err(error) = rable::parse(&text[..piece.start], true) else { continue };
        match error.message() {
            // The parser reads what follows a `((` in another way once it finds a `))`.
            "unterminated single quote" if !text[..piece.start].contains("((") => {
                quoted_until = text[piece.start..].find('\'').map_or(text.len(), |length| piece.start + length);
            }
            "unterminated backtick" if is_comment(&text[piece.clone()]) => {
                // The parser counts characters and this function bytes, so both numbers must stay. Only ASCII can
                // leave anything open.
                let blank = text[piece.clone()].replace(|c: char| c.is_ascii(), " ");
                text.replace_range(piece.clone(), &blank);
            }
            "unterminated backtick" => return index,
            _ => {}
        }
    }
    unclosed.len()
}

/// What stands between each backtick that is not escaped and the next.
fn pieces(text: &str) -> Vec<Range<usize>> {
    let (mut backticks, mut is_escaped) = (Vec::new(), false);
    for (offset, byte) in text.bytes().enumerate() {
        if byte == b'`' && !is_escaped {
            backticks.push(offset);
        }
        is_escaped = byte == b'\\' && !is_escaped;
    }
    backticks.windows(2).map(|pair| pair[0] + 1..pair[1]).collect()
}

/// Whether the parser would surely stop at the backtick after this piece.
fn is_closed(piece: &str) -> bool {
    // It misses a backtick that ends the word of a process substitution, and it looks for a `))` in all the rest.
    if piece.contains("<(") || piece.contains(">(") || piece.replace("$((", "").contains("((") {
        return false;
    }
    let may_open = piece.contains(['"', '\'', '#', '$', '<', '>', '[', '=', '@', '?', '*', '+', '!']);
    // An unfinished comment or here-document takes the last bracket with it. So does a `>` with no word after it.
    let can_end_with = |word: &str| rable::parse(&format!("( :\n{piece} {word} )"), true).is_ok();
    !may_open || can_end_with("") || can_end_with("word")
}

fn is_comment(body: &str) -> bool {
    body.trim_start().starts_with('#') && !body.contains('\n')
}

#[cfg(test)]
mod tests {
    use crate::model::shell::commands;

    /// Without the bound, these would take years or overflow the stack.
    #[test]
    fn a_line_that_would_make_the_parser_backtrack_is_refused() {
        // The closing brackets hide these from the limit on depth.
        for part in ["`$(}", r"`$(\)", "`@(')'", "`${a)", "`\"", "`a #\n\"", "`a=(}", "`<(a)", "`a >(b)c"] {
            // A quoted backtick changes which of the later ones open a substitution.
            for start in ["echo ", "echo '`' ", "echo `date` # `\n", "(('`\"`))\necho "] {
                let line = format!("{start}{}", part.repeat(100));
                assert_eq!(super::limit_backtracking(&line), None, "{line}");
            }
        }
    }

    #[test]
    fn a_command_is_found_beside_backticks_as_people_write_them() {
        let parts = [
            r#""`dirname "$(pwd)"`" ${a} "#,
            "'(see `this`)' ",
            "\"`date`\" `date` ",
            "'a `\"` or `$[`' ",
            "`sed 's/\"//' a` # don't\n: ",
            r#""use \`<a href="x">\` or `run()`" "#,
            "\"Use `<div>`. It's `a` now.\" ",
            "--flag `# déjà vu` \\\n",
        ];
        let mut lines = parts.map(|part| format!("echo {}", part.repeat(100))).to_vec();
        lines.push(format!("gh pr create --body '{}'", "- `f\"x` is <b>new</b>, as is all the rest\n".repeat(1000)));
        lines.push(format!("echo {}", "`diff <(a) <(b) ` ".repeat(5)));
        for line in lines {
            let found = commands(&format!("{line}\nkill 1"));
            assert_eq!(found.last().map(|command| command.program()), Some("kill"), "{line}");
        }
    }

    #[test]
    fn a_substitution_in_another_shells_syntax_is_kept() {
        let line = "out=`systemd-run --user job logs/*.log(N)`";
        assert_eq!(super::limit_backtracking(line).as_deref(), Some(line));
    }

    #[test]
    fn a_command_in_a_substitution_is_never_left_out() {
        let rest = "v=`date`; echo \"at `pwd`\"\n".repeat(20);
        for body in ["kill 1 # now", "kill 1\n\"", r"kill \$(cat pid)"] {
            assert_eq!(super::limit_backtracking(&format!("echo `{body}`\n{rest}")), None, "{body}");
        }
    }
}
