//! The fuzz target for `tenure.toml`, the user's config and an `env_file`.

use std::path::Path;

use tenure_sys::testing::Target;

use super::source::Source;
use super::{Project, UserConfig, dotenv};
use crate::model::error::{ErrorKind, Result};

pub(crate) const CONFIG: Target = Target {
    name: "config",
    seeds: &[
        "[defaults]\ngrace = '10s'\nmemory = '1G'\nkeep = ['tmux']\n[services.db]\ncompose = 'db'\nready = 'cmd:x {port}'\n",
        "[services.a]\ncommand = 'x'\noneshot = true\n[services.b]\ncommand = ['y', '{port}']\nneeds = ['a']\nttl = '2h'\n",
        "[services.a]\ncommand = 'x {{}} ${B}'\ncwd = 'a'\nenv = { A = '{a.url}', B = 1 }\nenv_file = '.env'\nport = 80\n",
        "env_file = [{ path = '{main}/a', required = false }]\nenv.A = '{a.url}'\n[services.a]\ncommand = 'x \"{a.url}\"'\nurl = 'pg://u:p@localhost:{port}?a&b'\n",
        "record_arguments = false\n[slices]\nkillable = ['agent']\n",
        "# note\nexport A=1 # one\nB=\"${A}\\n$A\"\nC='x\ny'\nD=${E:-z}\n",
    ],
    check: |input, _| {
        let Some(source) = accepted(Source::decode(Path::new("file"), input)) else { return };
        accepted(UserConfig::parse(&source));
        accepted(dotenv::read(&source, &mut Default::default(), |_| None));
        let Some(project) = accepted(Project::parse(&source)) else { return };
        for service in project.select(&[]).unwrap() {
            let depth = project.depth(&service.name).unwrap();
            assert!(service.needs.iter().all(|need| project.depth(need).unwrap() < depth), "it would start too soon");
        }
    },
};

/// Returns the value if the input was accepted. Otherwise it asserts that the error names the file.
fn accepted<T>(parsed: Result<T>) -> Option<T> {
    let check = |error: &crate::model::error::Error| {
        let message = error.to_string();
        assert!(error.kind() == ErrorKind::Usage && message.starts_with("file:"), "{message}");
    };
    parsed.inspect_err(check).ok()
}

#[test]
fn the_seeds_pass() {
    CONFIG.check_seeds();
}
