use proptest::prelude::*;

use super::Language::*;
use super::*;

fn expect(language: Language, verdict: Option<Verdict>, texts: &[&str]) {
    let verdicts = |text| Vec::from_iter(judge("f", text, language, &Rules::default()).iter().map(|it| it.verdict));
    let wrong: Vec<_> =
        texts.iter().map(|text| (text, verdicts(text))).filter(|(_, got)| got != verdict.as_slice()).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_call_with_no_slice_is_an_escape() {
    let shell = [
        "exec systemd-run --user --scope \"$@\"",
        "systemd-run --user make --slice=agent",
        "systemd-run --user \\\n --unit \"$name\" -p MemoryMax=1G -- \"$cmd\" \"$@\" # --slice=agent",
        "x=\"$(nohup /usr/bin/systemd-run -q --scope job 2>&1)\"",
        "if true; then A=1 sudo systemd-run job; fi",
        "RUN='systemd-run --user'\n$RUN job",
        "bash -lc 'cd x && systemd-run --scope job'",
        "cmd=(\n systemd-run\n --scope\n)",
        "S=\nsystemd-run --slice=$S job",
        "cat <<EOF\nit's text\nEOF\n((1 << n))\nsystemd-run --scope tenure run -- job",
        "systemd-run --slice=human -- claude",
    ];
    expect(Shell, Some(Verdict::Escape), &shell);
    let javascript = [
        "spawn('systemd-run', ['--user', '--scope', ...argv], {env})",
        "const r = /'/;\nexecSync(`systemd-run --user ${job}`) // --slice=agent",
        "await $`systemd-run --scope job`",
        "const RUN = '/usr/bin/systemd-run';\nexecFile(RUN, ['--scope', 'job'])",
        "const line = 'systemd-run --scope ' + job\nexec(line)",
    ];
    expect(JavaScript, Some(Verdict::Escape), &javascript);
    let python = [
        "subprocess.run(['systemd-run', '--user', '--scope', *argv], check=True)",
        "Popen([\"systemd-run\", \"--scope\"] + argv)",
        "os.system(f'systemd-run --user --unit={name} job')",
        "create_subprocess_exec('systemd-run', '--scope', 'job', stdout=PIPE)",
        "run(['sh', '-c', 'systemd-run --scope job'])",
    ];
    expect(Python, Some(Verdict::Escape), &python);
}

#[test]
fn a_slice_that_may_be_unset_is_unknown() {
    let shell = [
        "systemd-run --scope --slice=\"$SLICE\" job",
        "systemd-run --scope ${S:+--slice=$S} job",
        "systemd-run --scope \"${options[@]}\" \"$@\"",
        "[ -n \"$x\" ] && S=agent\nsystemd-run --slice $S job",
        "if x; then\n S=agent\nfi\nsystemd-run -p Slice=$S.slice job",
        "cmd=(systemd-run --scope)\nx && cmd+=(--slice=agent)",
        "busctl call a b c StartTransientUnit",
    ];
    expect(Shell, Some(Verdict::Unknown), &shell);
    let javascript = [
        "spawn('systemd-run', args, {stdio})",
        "spawn('systemd-run', ['--scope', `--slice=${process.env.S}`, job])",
        "spawn('systemd-run', ['--scope', ...(s ? ['--slice', s] : []), 'job'])",
        "let s = 'agent'; s = given; spawn('systemd-run', ['--slice', s, 'job'])",
    ];
    expect(JavaScript, Some(Verdict::Unknown), &javascript);
    let python = [
        "run(['systemd-run', '--slice=' + os.environ.get('S'), 'job'])",
        "cmd = ['systemd-run', '--scope']\nif s: cmd += ['--slice', s]",
        "system('systemd-run --slice=%s job' % name)",
        "def go(s='agent'):\n  run(['systemd-run', f'--slice={s}', 'job'])",
    ];
    expect(Python, Some(Verdict::Unknown), &python);
}

#[test]
fn nothing_else_is_a_finding() {
    let shell = [
        "exec \"$@\" # not systemd-run --scope",
        "if command -v systemd-run >/dev/null; then exec systemd-run --slice=agent \"$@\"; else exec \"$@\"; fi",
        "echo systemd-run --scope failed; die 'systemd-run --user is needed'; need systemd-run jq; systemd-run --version",
        "cat <<-'EOF'\n\tsystemd-run --scope job\n\tEOF\n",
        "systemd-run --slice \"${S:-agent}\" a; systemd-run --slice=\"${S:?}\" a; systemd-run --slice=agent-$n a",
        "readonly S=agent.slice\nif x; then S=build.slice; fi\nsystemd-run -qp \"Slice=$S\" job",
        "systemd-run --scope --slice-inherit job",
        "systemd-run --user earlyoom; systemd-run --user tenure sweep; systemd-run tenure run --slice agent -- job",
        "exec systemd-run --user --scope --slice=human bash -l; systemd-run --slice=human --shell",
        "exec systemd-run --user --scope --slice=human \"$SHELL\"",
    ];
    expect(Shell, None, &shell);
    let javascript = [
        "/* spawn('systemd-run', ['--scope']) */ log('systemd-run --user failed'); which('systemd-run')",
        "const S = process.env.S || 'agent';\nspawn('systemd-run', ['--scope', `--slice=${S}`, ...argv])",
        "for (const tool of ['systemd-run', 'systemctl']) need(tool)",
    ];
    expect(JavaScript, None, &javascript);
    let python = [
        "'''Calls\nsystemd-run --scope job\n'''\n# system('systemd-run --scope job')",
        "S = 'agent'\nrun(['systemd-run', '--scope', '--slice', S] + argv)",
        "run(f'systemd-run --scope '\n    f'--slice={os.getenv(\"S\", \"agent\")} job', shell=True)",
        "if not shutil.which('systemd-run'): os.execvp(argv[0], argv)",
    ];
    expect(Python, None, &python);
}

#[test]
fn a_finding_has_its_line_and_kind() {
    let text = "echo 'a\nb'\nsystemd-run \\\n --scope a\n\nsystemd-run b";
    let found: Vec<_> =
        judge("f", text, Shell, &Rules::default()).into_iter().map(|it| (it.subject, it.kind)).collect();
    assert_eq!(found, [("f:3".into(), Kind::ScopeWithoutSlice), ("f:6".into(), Kind::UnitWithoutSlice)]);
}

#[test]
fn a_script_that_does_not_parse_never_passes_a_call() {
    let found = |text: &str, language| -> Vec<_> {
        let findings = judge("f", text, language, &Rules::default());
        findings.into_iter().map(|it| (it.subject, it.verdict, it.kind)).collect()
    };
    let unread = |line: usize| (format!("f:{line}"), Verdict::Unknown, Kind::Unread);
    let zsh = "for f (*.txt) print $f\n# systemd-run is used below \\\n";
    assert_eq!(found(zsh, Shell), []);
    assert_eq!(found(&format!("{zsh}systemd-run \\\n --slice=agent job"), Shell), [unread(3)]);
    assert_eq!(
        found(&format!("{zsh}systemd-run \\\n job\nRUN=systemd-run"), Shell),
        [("f:3".into(), Verdict::Escape, Kind::UnitWithoutSlice), unread(5)]
    );
    assert_eq!(found("\nsh -c 'if systemd-run job'", Shell), [unread(2)]);
    assert_eq!(found("\nx=`if systemd-run job`", Shell), [unread(2)]);
    assert_eq!(found("\nos.system('systemd-run job (')", Python), [unread(2)]);
    assert_eq!(found("line = 'systemd-run \"'\nline += job", Python), [unread(1)]);
}

#[test]
fn endless_nesting_and_doubling_are_survived() {
    for start in ["\"$(".repeat(50_000) + &")\"".repeat(50_000), format!("a=x\n{}", "a=$a$a\n".repeat(100))] {
        assert!(judge("f", &format!("systemd-run --scope job\n{start}"), Shell, &Rules::default()).len() == 1);
    }
}

proptest! {
    #![proptest_config(tenure_sys::testing::seeded(1024))]

    #[test]
    fn each_finding_in_any_text_has_a_line_of_it(
        text in r#"(systemd-run|'systemd-run'| -p| -é|--slice|run\(|[a f'"`$(){}\[\],=+%<#\\é\n\x00]){0,24}"#
    ) {
        for finding in [Shell, JavaScript, Python].into_iter().flat_map(|it| judge("f", &text, it, &Rules::default())) {
            prop_assert!((1..=text.lines().count()).contains(&finding.subject[2..].parse().unwrap()));
        }
    }
}
