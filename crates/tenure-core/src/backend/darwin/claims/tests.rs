use proptest::prelude::*;

use super::super::versions::Versions;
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
        birth: Birth::default(),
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

fn forked_by(forker: u64, seen: Seen) -> Seen {
    Seen { birth: Birth { forker: Some(forker), ..seen.birth }, ..seen }
}

/// With an older process in OS session 20.
fn weighed(known: &[Tracked], census: &[Seen]) -> Claims {
    let tracking = Tracking { adopter: 1, session: Some(CALLERS_SESSION), coalition: Some(1), known: known.into() };
    classify(id(KEEPER), &tracking, census, &[20, KEEPER].into())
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
fn within_one_tick_the_order_of_pids_counts_even_if_they_wrap() {
    let [before, last, wrapped] = [32_760, 32_767, 301].map(|pid| Identity { pid, start: 5 });
    assert!(is_younger(last, before) && is_younger(wrapped, last));
    assert!(!is_younger(before, last) && !is_younger(last, wrapped) && !is_younger(last, last));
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
    let from = |pid, origin| forked_by(origin, orphan(pid));
    let stolen_marker = forked_by(21, marked(104, &[KEEPER]));
    let claims = weighed(&[root(101)], &[from(102, 101), from(103, 21), stolen_marker, from(106, 105)]);
    let members = vec![root(101), Tracked { process: id(102), sponsor: Some(id(101)) }];
    assert_eq!(claims, Claims { members, suspects: vec![id(106)] });
}

/// As in `sh -c 'sleep 600 &'`, where the shell is member 101 and process 102 is a neighbour's.
#[test]
fn an_orphan_that_has_called_exec_is_known_by_its_forkers_version() {
    let at_version = |version, seen| Seen { birth: Birth { version: Some(version), ..Birth::default() }, ..seen };
    let from =
        |pid, version| Seen { birth: Birth { forker_version: Some(version), ..Birth::default() }, ..orphan(pid) };
    let mut versions = Versions::default();
    versions.restore_forkers(&mut [at_version(1, child(101, KEEPER))]);
    versions.keep_only(&[root(101)]);
    let mut census = [
        Seen { is_zombie: true, ..at_version(2, child(101, KEEPER)) },
        at_version(3, child(102, CALLERS_SESSION)),
        from(103, 1),
        from(104, 2),
        from(105, 3),
        from(106, 4),
    ];
    assert_eq!(pids(&census), (vec![101], vec![103, 104, 105, 106]));
    versions.restore_forkers(&mut census);
    assert_eq!(pids(&census), (vec![101, 103, 104], vec![105, 106]));
}

#[test]
fn what_a_member_debugs_is_not_a_member() {
    assert_eq!(pids(&[child(101, KEEPER), forked_by(21, child(102, 101))]), (vec![101], vec![]));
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

    /// Processes fork, exec, detach, clear their environments and exit, with a census only now and then.
    #[test]
    fn no_stranger_is_claimed_and_no_descendant_goes_unnoticed(
        steps in prop::collection::vec((0..7u8, 0..64usize), 0..60),
        remembers_origins: bool,
    ) {
        let actual = |seen, is_descendant| Actual { seen, is_descendant, is_alive: true };
        let command = Seen { parent: Parentage::Child(id(KEEPER)), ..marked(101, &[KEEPER]) };
        let mut machine = vec![actual(command, true), actual(child(102, CALLERS_SESSION), false)];
        let (mut known, mut versions) = (Vec::new(), Versions::default());
        for (time, (step, which)) in steps.into_iter().chain([(5, 0)]).enumerate() {
            let version = Some(time as i32);
            let (index, next) = (which % machine.len(), 101 + machine.len() as Pid);
            let Actual { seen, is_descendant, is_alive } = machine[index].clone();
            match step {
                0 | 1 if is_alive => {
                    let parent = Parentage::Child(seen.identity);
                    let birth = Birth { forker: Some(seen.identity.start), forker_version: seen.birth.version, version };
                    let birth = if remembers_origins { birth } else { Birth::default() };
                    machine.push(actual(Seen { identity: id(next), parent, birth, ..seen }, is_descendant));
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
                    let mut census: Vec<_> = living().map(|it| it.seen.clone()).collect();
                    versions.restore_forkers(&mut census);
                    let claims = weighed(&known, &census);
                    let is_member = |it: &Actual| claims.members.iter().any(|member| member.process == it.seen.identity);
                    prop_assert!(living().all(|it| it.is_descendant || !is_member(it)));
                    prop_assert!(living().all(|it| !it.is_descendant || is_member(it)) || !claims.suspects.is_empty());
                    known = without(&claims.members, |member| living().all(|it| it.seen.identity != member));
                    versions.keep_only(&known);
                }
                6 if is_alive => {
                    let forker = if seen.parent == Parentage::Orphan { None } else { seen.birth.forker };
                    machine[index].seen.birth = Birth { forker, version, ..seen.birth };
                }
                _ => {}
            }
        }
    }
}
