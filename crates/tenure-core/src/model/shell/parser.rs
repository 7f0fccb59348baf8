//! The one way to the Bash parser, which keeps from it the texts that would take it long.

use rable::Node;

pub(super) const MAX_TEXT: usize = 256 * 1024;
/// The limit on the bytes that backticks may make the parser read, and also on those that are read to find that out.
const MAX_REREADING: usize = 2 << 20;

pub(super) enum Refusal {
    BeyondLimits,
    Invalid,
}

/// The parser's time grows steeply with the depth of brackets. The caller must have enough stack for the text.
pub(super) fn parse(text: &str, max_brackets: usize) -> Result<Vec<Node>, Refusal> {
    if text.len() > MAX_TEXT || brackets_nest_deeper_than(text, max_brackets) || may_backtrack_for_long(text) {
        return Err(Refusal::BeyondLimits);
    }
    rable::parse(text, true).map_err(|_| Refusal::Invalid)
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

/// At a backtick that opens a substitution, the parser tries what follows as commands, and goes back if that fails. If a
/// quote or an expansion is still open at the next backtick, the try runs on into the rest of the text. So each such
/// place can double the time.
///
/// Most of them are harmless, because their backtick closes a substitution or is quoted. The text up to there shows that,
/// and is quick to parse as long as all earlier ones were harmless.
fn may_backtrack_for_long(text: &str) -> bool {
    let backticks = unescaped_backticks(text);
    let mut doubtful = Vec::new();
    for pair in backticks.windows(2) {
        if !is_closed(&text[pair[0] + 1..pair[1]]) {
            doubtful.push(pair[0]);
        }
    }
    let doublings_allowed = (MAX_REREADING / text.len().max(1)).max(1).ilog2() as usize;
    let mut bytes_read = 0;
    for &backtick in &doubtful[..doubtful.len().saturating_sub(doublings_allowed)] {
        bytes_read += backtick;
        if bytes_read > MAX_REREADING || ends_by_opening_a_substitution(&text[..=backtick]) {
            return true;
        }
    }
    false
}

fn unescaped_backticks(text: &str) -> Vec<usize> {
    let (mut found, mut is_escaped) = (Vec::new(), false);
    for (offset, byte) in text.bytes().enumerate() {
        if byte == b'`' && !is_escaped {
            found.push(offset);
        }
        is_escaped = byte == b'\\' && !is_escaped;
    }
    found
}

/// Whether the parser would surely stop at the end of a text that stands between two backticks.
fn is_closed(piece: &str) -> bool {
    let may_open = piece.contains(['"', '\'', '#', '$', '<', '>', '[', '=', '@', '?', '*', '+', '!']);
    // An unfinished comment or here-document takes the last bracket with it.
    !may_open || rable::parse(&format!("( :\n{piece} )"), true).is_ok()
}

fn ends_by_opening_a_substitution(text: &str) -> bool {
    rable::parse(text, true).is_err_and(|error| error.message() == "unterminated backtick")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_that_would_make_the_parser_backtrack_is_not_parsed() {
        // The closing brackets hide these from the limit on depth.
        for part in ["`$(}", r"`$(\)", "`@(')'", "`${a)", "`\"", "`a #\n\"", "`a[", "`a=(}"] {
            // A quoted backtick changes which of the later ones open a substitution.
            for start in ["echo ", "echo '`' ", "echo `date` # `\n"] {
                assert!(may_backtrack_for_long(&format!("{start}{}", part.repeat(60))), "{start}{part}");
            }
        }
    }

    #[test]
    fn backticks_as_people_write_them_are_parsed() {
        let parts = [
            r#""`dirname "$(pwd)"`" ${a} "#,
            "'(see `this`)' ",
            "\"`date`\" `date` ",
            "'a `\"` or `$(`' ",
            "`sed 's/\"//' a` # don't\n: ",
            r#""use \`<a href="x">\` or `run()`" "#,
        ];
        for part in parts {
            assert!(parse(&format!("echo {}", part.repeat(200)), 200).is_ok(), "{part}");
        }
        // Bash runs this line, and only complains of each substitution.
        assert!(parse(&format!("git commit -m \"{}\"", "Use `<div>`. ".repeat(10)), 12).is_ok());
    }
}
