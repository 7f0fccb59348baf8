//! The fuzz target for the launchers and unit files that an audit reads.

use tenure_core::api::config::AcceptedFinding;
use tenure_core::model::report::Grade;
use tenure_sys::testing::Target;

use super::launcher::{self, Language};
use super::rules::{Kind, Rules, Verdict};
use super::unit_file;

/// The first line of a file in each language. It is an escape, which nothing that follows it may hide.
const ESCAPES: [(Language, &str); 3] = [
    (Language::Shell, "systemd-run --scope make"),
    (Language::JavaScript, r#"spawn("systemd-run", ["--scope", "make"]);"#),
    (Language::Python, r#"run(["systemd-run", "--scope", "make"])"#),
];

pub(crate) const LAUNCHERS: Target = Target {
    name: "audit",
    seeds: &[
        "#!/usr/bin/env bash\nS=agent; a=(systemd-run -p Slice=\"${S:-human}\" \"$@\")\nsh -c 'exec systemd-run -ux -- y'\n",
        "f() { if x; then for a in $(systemd-run --slice=$1 `b`); do :; done; fi; }\ncat <<E\n$x\nE\ncase $a in b) c;; esac",
        "const s = given || 'agent'; // a\nexec(`systemd-run --slice=${s} ` + x); $`systemd-run y`; /* b */",
        "c = ['systemd-run', f'--unit={u}'] + more  # a\nos.system('''systemd-run %s''' % os.getenv('A', 'b'))",
        "[Service]\nSlice=human.slice\nExecStart=\nExecStart=-/usr/bin/env node \\\n claude.js (a)\n[Install]\n",
    ],
    check: |input, _| {
        let (text, rules) = (String::from_utf8_lossy(input), Rules::default());
        Language::of_first_line(&text);
        for (language, escape) in ESCAPES {
            let findings = launcher::judge("file", &format!("{escape}\n{text}"), language, &rules);
            assert!(findings.iter().any(|finding| finding.subject == "file:1"), "it was hidden in {language:?}");
        }
        let drop_in = "\n[Service]\nSlice=\nExecStart=claude".into();
        let unit = unit_file::judge("file", &[text.to_string(), drop_in], false, &rules);
        assert_eq!(unit.map(|finding| finding.kind), Some(Kind::UnitWithoutSlice));
        as_an_accepted_subject(&text);
    },
};

/// A subject that is copied to the config is accepted, and accepts no other unless it has a star.
fn as_an_accepted_subject(text: &str) {
    let accepted = vec![AcceptedFinding { kind: None, subject: text.into(), reason: String::new() }];
    let rules = Rules { accepted, ..Rules::default() };
    let verdict = |subject: &str| rules.judge(vec![Verdict::Escape.of(Kind::Degraded, subject, "", "")]).verdict;
    assert_eq!(verdict(text), Grade::Pass);
    assert!(verdict(&format!("x{text}x")) == Grade::Fail || text.contains('*'));
}

#[test]
fn the_seeds_pass() {
    LAUNCHERS.check_seeds();
}
