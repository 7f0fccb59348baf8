//! The parser against its documents, and the words of its errors.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};

use super::*;

fn parse(text: impl AsRef<[u8]>) -> Result<Project> {
    Project::parse(&Source::decode(Path::new("tenure.toml"), text.as_ref())?)
}

fn document(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs").join(name)).unwrap()
}

fn schema() -> Value {
    serde_json::from_str(&document("tenure.schema.json")).unwrap()
}

#[test]
fn the_schema_and_the_manual_have_the_keys_of_the_parser() {
    let (schema, manual) = (schema(), document("reference/config-keys.md"));
    let tables = [
        ("", PROJECT_KEYS),
        ("/definitions/audit", audit::KEYS),
        ("/definitions/env_file", env_file::KEYS),
        ("/definitions/acceptance", audit::ACCEPT_KEYS),
        ("/definitions/defaults", settings::KEYS),
        ("/definitions/service", &service::keys()),
    ];
    for (table, keys) in tables {
        let properties = schema.pointer(table).unwrap()["properties"].as_object().unwrap();
        assert_eq!(BTreeSet::from_iter(properties.keys().map(String::as_str)), keys.iter().copied().collect());
    }
    for key in service::keys() {
        assert!(manual.contains(&format!("`{key}`")), "docs/reference/config-keys.md lacks {key}");
    }
}

#[test]
fn the_parser_takes_exactly_the_types_of_the_schema() {
    let schema = schema();
    for (key, property) in schema["definitions"]["service"]["properties"].as_object().unwrap() {
        let property = property["$ref"].as_str().map_or(property, |path| schema.pointer(&path[1..]).unwrap());
        let text = property["examples"].get(0).cloned().unwrap_or(json!("1"));
        let samples = [
            ("string", if text.is_string() { text.clone() } else { json!(text.to_string()) }),
            ("integer", json!(property["minimum"].as_u64().unwrap_or(2))),
            ("number", json!(1.5)),
            ("boolean", json!(false)),
            ("array", json!([text])),
            ("object", if key == "env_file" { json!({"path": "a"}) } else { json!({}) }),
        ];
        let allows = |kind: &str| property["type"].to_string().contains(kind);
        for (kind, value) in samples {
            let command = if ["command", "compose"].contains(&key.as_str()) { "" } else { "command = 'x'" };
            let value = value.to_string().replace("\":", "\" = ");
            let parsed = parse(format!("[services.db]\ncommand = 'x'\n[services.it]\n{command}\n{key} = {value}"));
            let is_allowed = allows(kind) || (kind == "integer" && allows("number"));
            assert_eq!(parsed.is_ok(), is_allowed, "{key} = {value}: {:?}", parsed.err());
        }
    }
}

#[test]
fn the_examples_in_the_manual_are_read() {
    let manual = document("reference/config.md");
    let examples: Vec<_> = manual.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    assert!(examples.len() >= 2);
    for example in examples {
        match example.starts_with("# ~/.config") {
            true => {
                drop(UserConfig::parse(&Source::decode(Path::new("config.toml"), example.as_bytes()).unwrap()).unwrap())
            }
            false => drop(parse(example).unwrap()),
        }
    }
}

#[test]
fn an_error_names_file_line_and_key() {
    for (line, error) in [
        ("comand = 'x'", "3: services.web.comand: unknown key; did you mean 'command'?"),
        ("ready-timeout = 1", "3: services.web.ready-timeout: unknown key; did you mean 'ready_timeout'?"),
        ("depends_on = []", "3: services.web.depends_on: unknown key; did you mean 'needs'?"),
        ("[default]", "3: default: unknown key; did you mean 'defaults'?"),
        ("[defaults]\ngrace = 'soon'", "4: defaults.grace: 'soon'"),
        ("needs = [\n'wbe']", "4: services.web.needs: there is no service 'wbe'; did you mean 'web'?"),
        ("needs = 'web'", "3: services.web.needs: there is a dependency cycle: web -> web"),
        ("env.A = '{db.url}'", "3: services.web.env.A: {db.url}: there is no service 'db'"),
        ("port = 70000", "3: services.web.port: use a number from 1 to 65535"),
        ("port = '80'", "3: services.web.port: expected an integer without quotes, not a string"),
        ("strict_port = true", "3: services.web.strict_port: it needs a `port`"),
        ("oneshot = true\nttl = 1", "4: services.web.ttl: this key is for a service"),
        ("oneshot = true\nenv.A = '{port}'", "4: services.web.env.A: a one-shot step has no {port}"),
        ("command = 'y'", "3: command: duplicate key"),
        ("ttl = 2h", "3: ttl: "),
        ("[services.api]", "3: services.api: there is no `command`"),
        ("[services.api]\ncommand = []", "4: services.api.command: the command is empty"),
        ("[services.'../up']\ncommand = 'x'", "3: services.../up: '../up' is not a valid name"),
    ] {
        let found = parse(format!("[services.web]\ncommand = 'x'\n{line}\n")).unwrap_err().to_string();
        assert!(found.starts_with(&format!("tenure.toml:{error}")), "{found}");
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = "[services.web]\ncommand = '''\none\né'''\n";
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [clean.as_bytes(), windows.as_bytes(), &utf16] {
        assert_eq!(parse(saved).unwrap().services[0].spec.command.last().unwrap(), "one\né");
    }
    let latin = parse(b"[services.web]\ncommand = '\xe9'\n").unwrap_err().to_string();
    assert_eq!(latin, "tenure.toml:2: this is not UTF-8 text: save the file as UTF-8");
}

/// With other digests than these, an upgrade would make each running service stale.
#[test]
fn a_file_without_top_level_keys_keeps_its_digests() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(".env"), "A=1\nB=${U:-x}\n").unwrap();
    let text = "[services.web]\ncommand = 'sleep 60 # {web.url}'\nenv.A = 1\nenv_file = '.env'\n";
    let project = Project::parse(&Source::decode(&folder.path().join(FILE_NAME), text.as_bytes()).unwrap()).unwrap();
    let digests = json!({
        "command": "15bc9115cb18975fd0256c127271e95d",
        "env": "bbb8eb9e9e0accd4b96e8e0e8133c953",
        "env_file": "f4731d9f8386a3a20d290e9555f9ec97",
    });
    assert_eq!(json!(project.services[0].config(14_965_967_911_724_402_931).keys), digests);
}

#[test]
fn what_is_past_a_limit_is_refused() {
    let many: String = (0..129).map(|n| format!("services.s{n}.command = 'x'\n")).collect();
    assert!(parse(many).unwrap_err().to_string().contains("at most 128"));
    assert!(parse(format!("a = {}", "[".repeat(100_000))).is_err());
}
