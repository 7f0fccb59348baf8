use proptest::prelude::*;

use super::*;

fn parse(text: &str) -> Result<Variables> {
    let mut variables = Variables::new();
    let inherited = |name: &str| (name == "HOME").then(|| "/h".into());
    read(&Source::decode(".env".as_ref(), text.as_bytes())?, &mut variables, inherited).map(|_| variables)
}

#[test]
fn the_usual_forms_are_read() {
    for (text, value) in [
        ("A=1", "1"),
        ("\u{feff}# note\r\n\r\n  export A = b c  # why\r\n", "b c"),
        ("A=", ""),
        ("A= # empty\nB=2", ""),
        ("A=#fff", "#fff"),
        ("A=pa$$w#rd=it's", "pa$$w#rd=it's"),
        (r"A=C:\new", r"C:\new"),
        (r"A='${B} \n\'", r"${B} \n\"),
        (r#"A="a\n\"b\" \${B} \q\\" # note"#, "a\n\"b\" ${B} \\q\\"),
        ("A=\"one\r\ntwo\"", "one\ntwo"),
        ("B=x\nA=${HOME}/${B}/${C:-d}", "/h/x/d"),
        ("A=1\nA=2", "2"),
    ] {
        assert_eq!(parse(text).unwrap()["A"], value, "{text}");
    }
}

#[test]
fn the_forms_of_compose_and_of_node_are_read() {
    for (text, value) in [
        ("A=${U:-${B}}", "b"),
        ("A=${U:-${E:-${HOME}}/x}}", "/h/x}"),
        ("A=${B:-${U}}${U:-{x}}", "b{x}"),
        ("A=${U-d}|${E-d}|${E:-d}|${B-d}", "d||d|b"),
        ("A=${U+t}|${E+t}|${E:+t}|${B:+-${B}}", "|t||-b"),
        ("A=${B:?m}${E?m}", "b"),
        ("A=<${U}>", "<>"),
        ("a-b=1\nA=${a-b}${a-b:-d}", "11"),
        ("A=`it's \"${B}\"` # note", "it's \"${B}\""),
        ("A=`one\ntwo`", "one\ntwo"),
        ("A=`a`b", "`a`b"),
        ("A=`a", "`a"),
        ("A=`a\nC=c`", "`a"),
        ("A=${U-a+b}${U-a?b}${B+a-b}", "a+ba?ba-b"),
        ("A=1\nA\nexport U # note", "1"),
        ("HOME=x\nHOME\nA=${HOME}", "/h"),
    ] {
        assert_eq!(parse(&format!("B=b\nE=\n{text}")).unwrap()["A"], value, "{text}");
    }
}

#[test]
fn a_required_name_is_an_error_with_its_message() {
    assert_eq!(parse("E=\nA=${E:?ask ops}").unwrap_err().to_string(), ".env:2: A: E must be set: ask ops");
    assert_eq!(parse("A=${U?}").unwrap_err().to_string(), ".env:1: A: U must be set");
}

#[test]
fn a_comparison_sees_each_edit_that_some_caller_would() {
    let describe = |text: &str| {
        let mut variables = Variables::new();
        read_for_comparison(&Source::decode(".env".as_ref(), text.as_bytes()).unwrap(), &mut variables).unwrap();
        variables
    };
    for text in ["A=${U:?m}\nB=1", "A=${U:+${V:-1}}", "A=${U-1}", "A=1\nA", "B=1\nA=${B:-d}\nB=x", "A=${U1}"] {
        assert_ne!(describe(text), describe(&text.replace('1', "2")), "{text}");
    }
    assert_ne!(describe("A=\nA"), describe("A"));
    assert_eq!(describe("A=1\nB=${U:-d}"), describe("# note\nB=\"${U:-d}\"\n\nexport A='1'"));
}

#[test]
fn deep_nesting_is_refused() {
    let nested = |depth| parse(&format!("A={}x{}", "${U:-".repeat(depth), "}".repeat(depth)));
    assert_eq!(nested(16).unwrap()["A"], "x");
    assert!(nested(100_000).unwrap_err().to_string().contains("more than 16"));
}

#[test]
fn an_error_names_the_line_and_never_the_value() {
    for line in ["a secret", "B: secret", "B=\"secret", "B='a' secret", "B=${a secret}", "B=${secret", "B=“secret”"]
    {
        let error = parse(&format!("A=1\n{line}\n")).unwrap_err().to_string();
        assert!(error.starts_with(".env:2: ") && !error.contains("secret"), "{error}");
    }
}

#[test]
fn a_value_that_doubles_is_refused() {
    assert!(parse(&format!("A=x\n{}", "A=${A}${A}\n".repeat(64))).unwrap_err().to_string().contains("128 KiB"));
}

proptest! {
    #![proptest_config(tenure_sys::testing::seeded(512))]

    #[test]
    fn any_value_can_be_quoted(value in "[a\"'\\\\${}#=é \n`:+?-]{0,12}") {
        let quoted = value.replace('\\', r"\\").replace('"', "\\\"").replace('$', r"\$");
        prop_assert_eq!(&parse(&format!("A=\"{quoted}\"\n")).unwrap()["A"], &value);
        // Unquoted it may be refused, but not with a panic.
        let _ = parse(&format!("A={value}"));
    }
}
