use proptest::prelude::*;

use super::*;

const CALLERS_SESSION: Pid = 10;
const KEEPER: Pid = 100;

/// Processes start in the order of their numbers.
fn id(pid: Pid) -> Identity {
    Identity { pid, start: pid as u64 }
}

fn orphan(pid: Pid) -> Seen {
    Seen {
        identity: id(pid),
        parent: Parentage::Orphan,
        origin: None,
        group: None,
        session: Some(CALLERS_SESSION),
        coalition: Some(1),
        marker: Vec::new(),
        is_guard: false,
        is_zombie: false,
    }
}

fn child(pid: Pid, parent: Pid) -> Seen {
    Seen { parent: Parentage::Child(id(parent)), ..orphan(pid) }
}

fn marked(pid: Pid, keepers: &[Pid]) -> Seen {
    Seen { marker: keepers.iter().copied().map(id).collect(), ..orphan(pid) }
}

fn in_session(session: Pid, seen: Seen) -> Seen {
    Seen { session: Some(session), ..seen }
}

/// With the caller's shell, and an older process in OS session 20.
fn weighed(known: &[Tracked], census: &[Seen]) -> Claims {
    let tracking = Tracking { adopter: 1, session: Some(CALLERS_SESSION), coalition: Some(1), known: known.into() };
    let older = [orphan(CALLERS_SESSION), in_session(20, orphan(21)), in_session(KEEPER, orphan(KEEPER))];
    classify(id(KEEPER), &tracking, &[census, &older].concat())
}

/// The members and the suspects.
fn pids(census: &[Seen]) -> (Vec<Pid>, Vec<Pid>) {
    let Claims { members, suspects } = weighed(&[], census);
    (members.iter().map(|member| member.process.pid).collect(), suspects.iter().map(|it| it.pid).collect())
}

fn root(pid: Pid) -> Tracked {
    Tracked { process: id(pid), sponsor: None }
}

#[test]
fn descendants_are_members_and_the_callers_other_children_are_not() {
    assert_eq!(pids(&[child(102, 101), child(101, KEEPER), child(103, CALLERS_SESSION)]), (vec![101, 102], vec![]));
}

#[test]
fn the_callers_session_proves_nothing_either_way() {
    assert_eq!(pids(&[child(101, KEEPER), orphan(102)]), (vec![101], vec![102]));
}

#[test]
fn a_session_that_a_member_is_in_is_claimed_whole() {
    let census = [in_session(101, orphan(102)), in_session(101, marked(103, &[KEEPER])), child(104, 102)];
    assert_eq!(pids(&census), (vec![103, 102, 104], vec![]));
}

#[test]
fn a_session_is_not_claimed_for_a_member_that_has_gone() {
    let claims = weighed(&[root(101)], &[in_session(101, orphan(102))]);
    assert_eq!(claims, Claims { members: vec![root(101)], suspects: vec![id(102)] });
}

#[test]
fn a_number_that_has_changed_hands_vouches_for_nobody() {
    let usurper = Identity { pid: 101, start: 500 };
    let census = [
        Seen { identity: usurper, ..in_session(101, child(101, CALLERS_SESSION)) },
        Seen { parent: Parentage::Child(usurper), ..in_session(101, orphan(501)) },
    ];
    assert_eq!(weighed(&[root(101)], &census).members, [root(101)]);
}

#[test]
fn the_original_parent_decides_even_after_its_death() {
    let from = |pid, origin| Seen { origin: Some(origin), ..orphan(pid) };
    let stolen_marker = Seen { origin: Some(21), ..marked(104, &[KEEPER]) };
    let claims = weighed(&[root(101)], &[from(102, 101), from(103, 21), stolen_marker, from(106, 105)]);
    let members = vec![root(101), Tracked { process: id(102), sponsor: Some(id(101)) }];
    assert_eq!(claims, Claims { members, suspects: vec![id(106)] });
}

#[test]
fn what_a_member_debugs_is_not_a_member() {
    assert_eq!(pids(&[child(101, KEEPER), Seen { origin: Some(21), ..child(102, 101) }]), (vec![101], vec![]));
}

#[test]
fn the_marker_does_not_claim_work_that_was_handed_to_another() {
    let census = [
        Seen { parent: Parentage::Child(id(21)), ..marked(101, &[KEEPER]) },
        in_session(20, marked(102, &[KEEPER])),
        Seen { coalition: Some(2), ..marked(103, &[KEEPER]) },
        marked(99, &[KEEPER]),
    ];
    assert_eq!(pids(&census), (vec![], vec![]));
}

#[test]
fn an_orphan_of_a_nested_keeper_is_spared_with_it_and_ours_once_it_has_died() {
    let (inner, daemon) = (marked(101, &[KEEPER]), marked(102, &[KEEPER, 101]));
    let left = |census: &[Seen]| unskipped(&weighed(&[], census).members, |member| member == id(101));
    assert_eq!(left(&[inner, daemon.clone()]), []);
    assert_eq!(left(&[daemon]), [id(102)]);
}

#[test]
fn another_workloads_orphan_is_no_suspect_unless_that_workload_may_have_been_ours() {
    let census = [marked(101, &[50]), child(102, CALLERS_SESSION), marked(103, &[102]), marked(105, &[104])];
    assert_eq!(pids(&census), (vec![], vec![105]));
}

#[test]
fn a_lease_still_covers_what_has_lost_its_parent() {
    let members = weighed(&[], &[child(101, KEEPER), child(102, 101), child(103, 102), child(104, 103)]).members;
    let members = without(&members, |member| [102, 103].contains(&member.pid));
    assert_eq!(unskipped(&members, |member| member == id(101)), []);
    assert_eq!(with_sponsors(&members, [id(104)].into()), members);
}

/// A process of a made-up machine, with the truth about it.
#[derive(Clone)]
struct Actual {
    seen: Seen,
    is_descendant: bool,
    is_alive: bool,
}

proptest! {
    #![proptest_config(tenure_sys::testing::seeded(512))]

    /// Processes fork, detach, clear their environments and exit, with a census only now and then.
    #[test]
    fn no_stranger_is_claimed_and_no_descendant_goes_unnoticed(
        steps in prop::collection::vec((0..6u8, 0..64usize), 0..60),
        remembers_origins: bool,
    ) {
        let actual = |seen, is_descendant| Actual { seen, is_descendant, is_alive: true };
        let command = Seen { parent: Parentage::Child(id(KEEPER)), ..marked(101, &[KEEPER]) };
        let mut machine = vec![actual(command, true), actual(child(102, CALLERS_SESSION), false)];
        let mut known = Vec::new();
        for (step, which) in steps.into_iter().chain([(5, 0)]) {
            let (index, next) = (which % machine.len(), 101 + machine.len() as Pid);
            let Actual { seen, is_descendant, is_alive } = machine[index].clone();
            match step {
                0 | 1 if is_alive => {
                    let parent = Parentage::Child(seen.identity);
                    let origin = remembers_origins.then_some(seen.identity.start);
                    machine.push(actual(Seen { identity: id(next), parent, origin, ..seen }, is_descendant));
                }
                2 => machine[index].seen.session = Some(seen.identity.pid),
                3 => machine[index].seen.marker.clear(),
                4 => {
                    machine[index].is_alive = false;
                    let children = machine.iter_mut().filter(|it| it.seen.parent == Parentage::Child(seen.identity));
                    children.for_each(|it| it.seen.parent = Parentage::Orphan);
                }
                5 => {
                    let living = || machine.iter().filter(|it| it.is_alive);
                    let claims = weighed(&known, &living().map(|it| it.seen.clone()).collect::<Vec<_>>());
                    let is_member = |it: &Actual| claims.members.iter().any(|member| member.process == it.seen.identity);
                    prop_assert!(living().all(|it| it.is_descendant || !is_member(it)));
                    prop_assert!(living().all(|it| !it.is_descendant || is_member(it)) || !claims.suspects.is_empty());
                    known = without(&claims.members, |member| living().all(|it| it.seen.identity != member));
                }
                _ => {}
            }
        }
    }
}
