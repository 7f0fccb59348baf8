use super::*;

fn findings(sources: bool, reloads: bool, changes: &[Change]) -> Findings {
    let tracked = Tracked { sources: sources.then(Vec::new), root: None, reloads };
    Findings { tracked, changes: changes.to_vec(), ..Findings::default() }
}

fn files(paths: &[&str]) -> Files {
    let mut files = Files::default();
    for path in paths {
        files.add(path);
    }
    files
}

fn definition() -> Change {
    Change::Definition(vec!["command".into()])
}

#[test]
fn only_a_service_with_sources_or_reloads_is_restarted_unasked() {
    let remedy = |findings: Findings| findings.remedy(Demand::IfDeclared);
    assert_eq!(remedy(findings(true, false, &[Change::Sources(files(&[]))])), Remedy::Restart);
    assert_eq!(remedy(findings(false, true, &[Change::Folder, definition()])), Remedy::Replace);
    assert_eq!(remedy(findings(true, true, &[])), Remedy::Keep);
    assert_eq!(remedy(findings(false, false, &[definition(), Change::Worktree(files(&["a"]))])), Remedy::Keep);
}

#[test]
fn a_demand_for_freshness_also_restarts_what_is_in_doubt() {
    let doubted = Findings { doubts: vec![Doubt::Ordinary], ..Findings::default() };
    assert_eq!((doubted.remedy(Demand::IfDeclared), doubted.remedy(Demand::Fresh)), (Remedy::Keep, Remedy::Restart));
    assert_eq!(findings(false, false, &[definition()]).remedy(Demand::Fresh), Remedy::Replace);
    assert_eq!(findings(false, false, &[]).remedy(Demand::Fresh), Remedy::Keep);
    assert_eq!(findings(false, false, &[]).remedy(Demand::Restart), Remedy::Restart);
}

#[test]
fn fresh_is_true_only_if_nothing_differs_and_nothing_is_in_doubt() {
    assert_eq!(findings(true, false, &[]).fresh(), Some(true));
    assert_eq!(findings(true, true, &[]).fresh(), None);
    assert_eq!(findings(false, false, &[Change::Worktree(files(&["a"]))]).fresh(), None);
    assert_eq!(findings(false, true, &[definition()]).fresh(), Some(false));
    let doubted = Findings { doubts: vec![Doubt::Sources("a loop".into())], ..findings(true, false, &[]) };
    assert_eq!(doubted.fresh(), None);
}

#[test]
fn one_edit_gives_one_line() {
    let edited = || findings(false, false, &[Change::Worktree(files(&["a", "b", "c"]))]);
    let lines = warnings(&[("web".parse().unwrap(), edited()), ("db".parse().unwrap(), edited())]);
    let [line] = &lines[..] else { panic!("{lines:?}") };
    assert!(line.starts_with("web, db may be stale: the worktree has changed (a, b and 1 more)."), "{line}");
}
