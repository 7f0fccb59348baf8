use super::Resolution::{Ambiguous, Elsewhere, Here, Missing};
use super::*;

fn place(path: &str, inode: u32, repository: &str) -> Place {
    let folder = Folder { path: path.into(), inode: inode.to_string(), device: Some("1".into()) };
    Place { git: Some(Checkout { worktree: folder.clone(), repository: repository.into() }), folder }
}

fn main() -> Place {
    place("/shop", 1, "/shop/.git")
}

fn sibling() -> Place {
    place("/shop-fix", 2, "/shop/.git")
}

fn other_repository() -> Place {
    place("/api", 3, "/api/.git")
}

fn lookup() -> Lookup {
    Lookup {
        session: "a".parse().unwrap(),
        places: vec![main()],
        is_exclusive: false,
        named_the_session: false,
        purpose: Purpose::Use,
    }
}

fn live(place: Place) -> Candidate {
    Candidate { session: "a".parse().unwrap(), place: Some(place), is_task: false, is_live: true, place_is_gone: false }
}

fn ended(place: Place) -> Candidate {
    Candidate { is_live: false, ..live(place.remembered()) }
}

#[test]
fn the_callers_place_comes_first() {
    assert_eq!(resolve(&lookup(), &[live(sibling()), live(main()), live(other_repository())]), Here(vec![1]));
}

#[test]
fn another_worktree_is_reached_only_by_naming_the_session() {
    assert_eq!(resolve(&lookup(), &[live(sibling())]), Missing(Some((0, Barrier::OtherWorktree))));
    assert_eq!(resolve(&lookup(), &[ended(sibling())]), Missing(None));
    assert_eq!(resolve(&Lookup { named_the_session: true, ..lookup() }, &[live(sibling())]), Elsewhere(vec![0]));
}

#[test]
fn another_repositorys_service_is_taken_if_it_is_the_only_one() {
    assert_eq!(resolve(&lookup(), &[live(other_repository())]), Elsewhere(vec![0]));
    assert_eq!(resolve(&lookup(), &[live(other_repository()), live(place("/x", 4, "/x/.git"))]), Ambiguous(0, 1));
}

#[test]
fn a_name_that_is_defined_here_means_no_other() {
    let defined = Lookup { is_exclusive: true, named_the_session: true, ..lookup() };
    assert_eq!(resolve(&defined, &[live(other_repository())]), Missing(Some((0, Barrier::DefinedHere))));
}

#[test]
fn what_has_ended_here_hides_what_is_live_elsewhere() {
    assert_eq!(resolve(&lookup(), &[live(other_repository()), ended(main()), ended(main())]), Here(vec![1]));
}

#[test]
fn a_folder_made_at_the_same_path_is_another_place() {
    let removed = [Candidate { place_is_gone: true, ..live(place("/shop", 9, "/shop/.git")) }];
    let named = Lookup { named_the_session: true, ..lookup() };
    assert_eq!(resolve(&named, &removed), Missing(Some((0, Barrier::PlaceIsGone))));
    assert_eq!(resolve(&Lookup { purpose: Purpose::Manage, ..named }, &removed), Elsewhere(vec![0]));
}

#[test]
fn a_moved_folder_is_the_same_place_while_its_service_lives() {
    let before_the_move = place("/old", 1, "/shop/.git");
    assert!(before_the_move.is_same(&main()));
    assert!(!before_the_move.remembered().is_same(&main()), "its inode may have been used again");
    assert!(main().remembered().is_same(&main()));
}

#[test]
fn the_own_session_hides_its_descendants() {
    let of = |session: &str| Candidate { session: session.parse().unwrap(), ..live(main()) };
    assert_eq!(resolve(&lookup(), &[of("child"), of("a")]), Here(vec![1]));
    assert_eq!(resolve(&lookup(), &[of("child"), of("other-child")]), Ambiguous(0, 1));
}

#[test]
fn tasks_are_found_in_any_folder_but_another_worktree() {
    let tasks = [main(), other_repository(), sibling()].map(|place| Candidate { is_task: true, ..live(place) });
    assert_eq!(resolve(&lookup(), &tasks), Here(vec![0, 1]));
}
