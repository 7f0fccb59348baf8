//! The fuzz target for `tenure.toml`, the user's config and an `env_file`.

use std::path::Path;

use tenure_sys::testing::Target;

use super::source::Source;
use super::template::{Names, Template};
use super::{AuditSettings, Project, UserConfig, audit, dotenv, env};
use crate::model::error::{ErrorKind, Result};
use crate::model::names::Name;

pub(crate) const CONFIG: Target = Target {
    name: "config",
    seeds: &[
        "[defaults]\ngrace = '10s'\nmemory = '1G'\nkeep = ['tmux']\n[services.db]\ncompose = 'db'\nready = 'cmd:x {port}'\n",
        "[services.a]\ncommand = 'x'\noneshot = true\n[services.b]\ncommand = ['y', '{port}']\nneeds = ['a']\nttl = '2h'\n",
        "[services.a]\ncommand = 'x {{}} ${B}'\ncwd = 'a'\nenv = { A = '{a.url}', B = 1 }\nenv_file = '.env'\nport = 80\n",
        "env_file = [{ path = '{main}/a', required = false }]\nenv.A = '{a.url}'\n[services.a]\ncommand = 'x \"{a.url}\"'\nurl = 'pg://u:p@localhost:{port}?a&b'\n",
        "record_arguments = false\n[slices]\nkillable = ['agent']\n",
        "[audit]\nagents = ['a']\naccept = [{ kind = 'unread', subject = '*.sh', reason = 'r' }]\n",
        "scope = 'worktree'\n[services.a]\ncommand = 'x'\nsources = ['src']\nwatch = true\nhealth = 'http:/'\nslot = 'b=2'\n",
        "A=`x`\nB\nC=${A:+${B?no}} ${PORT-1}\n",
        "# note\nexport A=1 # one\nB=\"${A}\\n$A\"\nC='x\ny'\nD=${E:-z}\n",
    ],
    check: |input, folder| {
        let path = &folder.join("file");
        let Some(source) = accepted(path, Source::decode(path, input)) else { return };
        as_a_config(&source);
        accepted(path, dotenv::read(&source, &mut Default::default(), |_| None));
        accepted(path, dotenv::read_for_comparison(&source, &mut Default::default()));
        as_a_quoted_value(&source.text);
        as_a_template(&source.text);
    },
};

fn as_a_config(source: &Source) {
    let mut settings = AuditSettings::<Name> { agents: Vec::new(), guards: Vec::new(), accepted: Vec::new() };
    accepted(&source.path, source.with_root(|root| audit::read(root, &mut settings)));
    accepted(&source.path, UserConfig::parse(source));
    let has_env = env::has_top_level_key(source, &["env", "env_file"]);
    let Some(project) = accepted(&source.path, Project::parse(source)) else { return };
    assert!(has_env || project.env.is_empty(), "its variables would be passed over");
    for service in project.select(&[]).unwrap() {
        let depth = project.depth(&service.name).unwrap();
        assert!(service.needs.iter().all(|need| project.depth(need).unwrap() < depth), "it would start too soon");
    }
}

/// Any text can be put in quotes, and then reads back and sets nothing else.
fn as_a_quoted_value(text: &str) {
    let escaped = text.replace('\\', r"\\").replace('"', "\\\"").replace('$', r"\$");
    let unquoted = text.replace('\'', "");
    let source = Source::generated(Path::new("file"), format!("A=\"{escaped}\"\nB='{unquoted}'"));
    let mut variables = dotenv::Variables::new();
    dotenv::read(&source, &mut variables, |_| None).unwrap();
    assert_eq!(variables, [("A".into(), text.into()), ("B".into(), unquoted)].into());
}

/// Text stays as it was written until an address is known, apart from the doubled braces that escape a reference.
fn as_a_template(text: &str) {
    let names = Names { services: vec!["a"], steps: vec!["b"], urls: Default::default() };
    if let Ok(template) = Template::parse(text, &names) {
        assert!(template.with_variables(&Default::default()).fill(|_| None) == text || text.contains("{{"));
        assert!(template.references().all(|name| name.as_str() == "a"));
    }
}

/// Returns the value if the input was accepted. Otherwise it asserts that the error names the file.
pub(super) fn accepted<T>(path: &Path, parsed: Result<T>) -> Option<T> {
    let check = |error: &crate::model::error::Error| {
        let message = error.to_string();
        assert!(error.kind() == ErrorKind::Usage && message.starts_with(&format!("{}:", path.display())), "{message}");
    };
    parsed.inspect_err(check).ok()
}

#[test]
fn the_seeds_pass() {
    CONFIG.check_seeds();
}
