use super::*;

/// Each command as `LINE WORD|WORD`, with `?` for what is unknown.
fn commands(text: &str) -> Vec<String> {
    let script = read(text, 1);
    assert!(script.unread.is_empty(), "{:?}", script.unread);
    let show = |command: &Command| format!("{} {}", command.line, command.words.join("|").replace(UNKNOWN, "?"));
    script.commands.iter().map(show).collect()
}

#[test]
fn a_command_has_the_line_on_which_it_starts() {
    assert_eq!(commands("é 'éé\né'\nf() {\n  b \\\n c\n\n  d | e\n}"), ["1 é|éé\né", "4 b|c", "7 d", "7 e"]);
    assert_eq!(commands("\nx=\"$(\n a\n b\n)\n$(c $(\nd $(\ne)))\""), ["3 a", "4 b", "8 e", "7 d|?", "6 c|?"]);
}

#[test]
fn a_substitution_is_found_wherever_it_is() {
    for text in [
        "x=`job`",
        "x=$(job) y",
        "x=${y:-$(job)}",
        "x=${y[$(job)]}",
        "x=$(( (2) * $(job) ))",
        "x=$(case a in a) job;; esac)",
        "x=(a \"$(job)\")",
        "local x=$(job)",
        "[[ -n $(job) && a ]]",
        "(( $(job) ))",
        "for x in $(job); do :; done",
        "case $(job) in a) ;; esac",
        "while :; do :; done < <(job)",
        "x <<< $(job)",
    ] {
        assert!(commands(text).contains(&"1 job".to_owned()), "{text}: {:?}", commands(text));
    }
    assert_eq!(commands("x '$(job)' \"\\$(job)\""), ["1 x|$(job)|$(job)"]);
    assert_eq!(commands("x=\"($((1))\n$(a)$(($(b)))\""), ["2 a", "2 b"]);
}

#[test]
fn only_a_variable_outside_quotes_is_split() {
    assert_eq!(commands("a='b c' e=; d=$a; x $d \"$d\" $e \"$e\" $f"), ["1 x|b|c|b c||?"]);
}

#[test]
fn a_variable_is_known_only_if_it_is_surely_set() {
    for setting in ["y && a=1", "y || { z; a=1; }", "a=1 y", "a=1; a+=2", "a=1; a=(2)", "a=1; for a in 2; do y; done"] {
        assert_eq!(commands(&format!("{setting}; x $a")).last().unwrap(), "1 x|?", "{setting}");
    }
    for setting in ["a=1 && y", "y && z; a=1", "declare -r a=1", ": ${a:=1}"] {
        assert_eq!(commands(&format!("{setting}; x $a")).last().unwrap(), "1 x|1", "{setting}");
    }
}

#[test]
fn what_is_no_valid_bash_or_is_too_large_is_unread() {
    for text in ["a\nif b".to_owned(), "a\n".repeat(MAX_TEXT), "$(".repeat(99) + &")".repeat(99)] {
        let script = read(&text, 7);
        assert!(script.commands.is_empty());
        assert_eq!((script.unread[0].first_line, &script.unread[0].text), (7, &text));
    }
}

#[test]
fn the_deepest_trees_do_not_overflow_the_stack() {
    for (start, repeated, end) in [
        ("{ ", "a\n", "}"),
        ("[[ ", "! ", "a ]]"),
        ("[[ ", "( \\) ", "a ]]"),
        ("((", "!", "1))"),
        ("((", "a=", "1))"),
        ("((", "1+", "1))"),
        ("", "if ", ""),
        ("", "\"${a:-\\}", ""),
        ("", "$[", ""),
    ] {
        let script = read(&format!("{start}{}{end}", repeated.repeat(64 * 1024 / repeated.len())), 1);
        assert!(script.unread.len() == 1 || script.commands.iter().all(|command| command.words == ["a"]));
    }
}
