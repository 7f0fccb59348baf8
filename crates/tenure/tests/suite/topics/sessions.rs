//! Which session a caller is in, and what a session's end takes with it.

use std::fs;

use crate::support::*;

pub fn register(suite: &mut Suite) {
    let everywhere = tests![a_session_ends_with_its_command, ending_a_session_ends_its_children_and_nothing_else];
    suite.add(everywhere.on_each_backend().by_each_user());
    let by_backend = tests![
        its_leases_end_when_its_guards_are_killed,
        a_session_can_end_itself,
        two_owners_of_one_name_do_not_wait_for_each_other,
        two_lost_owners_of_one_name_are_both_settled,
        a_lost_owner_is_no_cleaner_than_its_session,
        a_deleted_state_folder_leaves_no_false_clean,
        a_deleted_state_file_leaves_no_false_clean,
    ];
    suite.add(by_backend.on_each_backend());
    suite.add(tests![
        each_worktree_has_a_session,
        a_person_sees_the_agent_of_the_worktree,
        a_lease_is_denied_while_its_session_ends,
        an_ended_name_can_be_used_again,
        a_job_is_told_whose_child_its_session_is,
        an_unused_session_is_not_said_to_have_ended,
        a_child_with_a_lost_parent_leaves_the_end_unknown,
        old_damage_does_not_cloud_a_later_sessions_end,
        an_unreachable_keeper_does_not_spare_the_rest,
        an_owner_that_cannot_end_the_other_is_not_clean,
        a_failure_stays_with_the_parent_that_it_had,
    ]);
    suite.add(tests![a_child_that_is_not_on_file_is_a_gap].by(User::Ordinary));
    let lost = tests![a_loss_that_a_listing_has_settled_still_counts, a_loss_inside_its_own_tree_does_not_count];
    suite.add(lost.on(&[Backend::SUBREAPER, Backend::CGROUP]));
}

/// A `session run` that has leased `web`, and exits with the code that it is told.
fn start_agent(world: &World, options: &str) -> (Running, Process, Served) {
    let script = "tenure serve web --json -- fixture listener >web.json; exec fixture tree";
    let mut agent = world.command(format!("tenure session run {options} --")).sh(script).start();
    let command = agent.ready();
    (agent, command, Served::from(world.read_json("web.json")))
}

fn sessions(world: &World) -> Vec<Value> {
    world.run("tenure session list --json").exits(0).list()
}

fn a_session_ends_with_its_command(world: &World) {
    let (mut agent, _, web) = start_agent(world, "--session a --record agent");
    let from_outside = world.serve("api --session a -- fixture listener");
    agent.say("7");
    agent.finish().exits(7).is_quiet();
    world.assert_all_settled();
    assert_includes(&world.read_json("agent"), json!({"retained": [], "cleanup": {"state": "clean"}}));
    for service in [web, from_outside] {
        assert_includes(&world.show(service.id()), json!({"outcome": "stopped"}));
    }
    assert_eq!(sessions(world), [] as [Value; 0]);
}

fn ending_a_session_ends_its_children_and_nothing_else(world: &World) {
    let serve_as = |own: &str, name: &str| {
        let line = format!("env TENURE_SESSION={own} tenure serve web --session {name} --json -- fixture listener");
        Served::from(world.run(line).exits(0).json())
    };
    let spared = [serve_as("top", "top"), serve_as("top", "sibling")];
    let ended = [serve_as("top", "a"), serve_as("a", "child"), serve_as("child", "grandchild")];
    let mut task = world.command("tenure run --session child -- fixture idle").start();
    task.ready();

    assert_eq!(world.run("tenure session end a --json").exits(0).list().len(), 4);
    ended.iter().for_each(Served::assert_gone);
    spared.iter().for_each(Served::assert_untouched);
    task.finish().dies_of(Signal::TERM);
    assert_includes(&json!(sessions(world)), json!([{"name": "top"}, {"name": "sibling", "parent": "top"}]));
    world.run("tenure session end top").exits(0);
    world.assert_all_settled();
    world.run("tenure session end nobody").exits(1).mentions("no session");
}

fn its_leases_end_when_its_guards_are_killed(world: &World) {
    let endings: [fn(&Process, &Process); 2] =
        [|front, _| front.signal(Signal::KILL), |_, keeper| keeper.signal(Signal::KILL)];
    for end in endings {
        let (agent, command, _) = start_agent(world, "");
        end(&agent.process, &command.parent());
        world.wait_until_nothing_left();
        world.wait_until_all_settled();
    }
    let (agent, command, _) = start_agent(world, "");
    kill_pair(&command.parent(), &agent.process);
    world.wait_until_all_settled();
}

fn a_session_can_end_itself(world: &World) {
    let script = "tenure serve web -- fixture listener; tenure session end; exec fixture idle";
    world.command("tenure session run --record agent --").sh(script).run().dies_of(Signal::TERM);
    world.assert_all_settled();
    assert_includes(&world.read_json("agent"), json!({"outcome": "stopped"}));
}

fn two_owners_of_one_name_do_not_wait_for_each_other(world: &World) {
    let ((mut first, ..), (second, ..)) = (start_agent(world, "--session a"), start_agent(world, "--session a"));
    first.say("0");
    first.finish().exits(0);
    world.assert_nothing_left();
    second.finish().dies_of(Signal::TERM);
    world.assert_all_settled();
}

fn two_lost_owners_of_one_name_are_both_settled(world: &World) {
    let agents = [start_agent(world, "--session a"), start_agent(world, "--session a")];
    agents.iter().for_each(|(agent, command, _)| kill_pair(&command.parent(), &agent.process));
    world.wait_until_all_settled();
}

fn each_worktree_has_a_session(world: &World) {
    for folder in ["one/app/.git", "one/app/src", "two/app"] {
        fs::create_dir_all(world.path(folder)).unwrap();
    }
    world.write("two/app/.git", "gitdir: elsewhere");
    let serve_in = |folder: &str| {
        let script = format!("cd {folder}; tenure serve web --json -- fixture listener");
        Served::from(world.sh(script).run().exits(0).json())
    };
    let (one, two) = (serve_in("one/app"), serve_in("two/app"));
    world.sh("cd one/app/src; tenure url web").run().exits(0).prints(&format!("{}\n", one.url));
    world.sh(format!("cd two/app; tenure stop {}", one.id())).run().exits(3).mentions("--session");
    world.sh("cd two/app; tenure session end").run().exits(0);
    two.assert_gone();
    one.assert_untouched();
}

fn a_person_sees_the_agent_of_the_worktree(world: &World) {
    let (agent, _, web) = start_agent(world, "");
    let expected = json!([{"current": true, "tasks": 0}, {"name": web.record["session"], "tasks": 1, "services": 1}]);
    assert_includes(&json!(sessions(world)), expected);
    world.run("tenure url web").exits(0).prints(&format!("{}\n", web.url));
    world.run("tenure stop web").exits(0);
    web.assert_gone();
    assert!(agent.process.is_alive());
}

fn a_lease_is_denied_while_its_session_ends(world: &World) {
    let mut task = world.command("tenure run --session a --grace $FOREVER -- fixture signals").start();
    task.ready();
    let ender = world.command("tenure session end a").start();
    task.expect("TERM");
    world.run("tenure serve web --session a --ready none -- touch ran").exits(3).mentions("is ending");
    task.say("exit 0");
    ender.finish().exits(0);
    assert!(!world.path("ran").exists());
}

fn an_ended_name_can_be_used_again(world: &World) {
    for generation in [1, 2] {
        let web = world.serve("web --session a -- fixture listener");
        assert_eq!(web.record["lease"]["generation"], generation);
        assert_includes(&json!(sessions(world)), json!([{"name": "a", "services": 1}]));
        world.run("tenure session end a").exits(0);
    }
}

fn a_job_is_told_whose_child_its_session_is(world: &World) {
    let as_agent = |line: &str| world.command(line).env("CLAUDE_CODE_SESSION_ID", "one").run();
    let as_job = |line: &str| world.command(line).env("TENURE_SESSION", "ci").run();
    as_agent("tenure run --session ci -- true").exits(0);
    let parent = sessions(world).into_iter().find(|session| session["name"] == "ci").unwrap()["parent"].clone();
    let warning = format!("session ci is a child of session {}", text(&parent));
    as_job("tenure serve web --json -- fixture listener").exits(0).mentions(&warning);
    as_agent("env TENURE_SESSION=ci tenure serve api --json -- fixture listener").exits(0).is_quiet();
    as_agent("tenure session end").exits(0);

    // The name has ended with its parent, and the job now has it alone.
    let web = Served::from(as_job("tenure serve web --json -- fixture listener").exits(0).is_quiet().json());
    as_agent("tenure session end").exits(0);
    web.assert_untouched();
}

fn an_unused_session_is_not_said_to_have_ended(world: &World) {
    let end = |flags: &str| world.command(format!("tenure session end {flags}")).env("TENURE_SESSION", "typo").run();
    end("").exits(0).prints("").mentions("there is no session typo");
    assert_eq!(end("--json").exits(0).mentions("there is no session typo").list(), [] as [Value; 0]);
}

fn serve_in_child(world: &World) -> Served {
    let line = "env TENURE_SESSION=top tenure serve web --session child --json -- fixture listener";
    Served::from(world.run(line).exits(0).json())
}

fn a_child_with_a_lost_parent_leaves_the_end_unknown(world: &World) {
    let web = serve_in_child(world);
    let file = world.state().join("sessions/child/session.json");
    fs::write(&file, "").unwrap();
    world.run("tenure session end top").exits(2).mentions("tenure session end child");
    fs::remove_file(&file).unwrap();
    world.run("tenure session end top").exits(2).mentions("tenure session end child");
    web.assert_untouched();
    world.run("tenure session end child").exits(0);
    world.run("tenure session end top").exits(0);
}

fn old_damage_does_not_cloud_a_later_sessions_end(world: &World) {
    world.run("tenure run --session old -- true").exits(0);
    let damaged = fs::File::create(world.state().join("sessions/old/session.json")).unwrap();
    damaged.set_modified(std::time::UNIX_EPOCH).unwrap();
    world.run("tenure run --session new -- true").exits(0);
    let web = world.serve("web --session old -- fixture listener");
    world.run("tenure session end new").exits(0);
    web.assert_untouched();
}

fn an_unreachable_keeper_does_not_spare_the_rest(world: &World) {
    let [first, second] =
        ["first", "second"].map(|name| world.serve(format!("{name} --session a -- fixture listener")));
    let (fifo, aside) = (world.state().join(format!("live/{}.a.fifo", first.id())), world.state().join("aside"));
    fs::rename(&fifo, &aside).unwrap();
    fs::create_dir(&fifo).unwrap();
    let ended = world.run("tenure session end a");
    fs::remove_dir(&fifo).unwrap();
    fs::rename(&aside, &fifo).unwrap();
    ended.exits(125).mentions("cannot reach the keeper of first");
    second.assert_gone();
}

fn an_owner_that_cannot_end_the_other_is_not_clean(world: &World) {
    let (mut first, ..) = start_agent(world, "--session a --record first");
    let (mut second, ..) = start_agent(world, "--session a");
    fs::create_dir(world.state().join("sessions/a/lock")).unwrap();
    first.say("0");
    first.finish().exits(2).mentions("cannot end the other");
    assert_includes(&world.read_json("first"), json!({"cleanup": {"state": "unknown"}}));
    // The first's cleanup, which is not proven, is part of the second's session.
    second.say("0");
    second.finish().exits(2);
    world.assert_nothing_left();
}

/// Without a cgroup, nothing proves the cleanup of a service whose guards have both died.
fn a_lost_owner_is_no_cleaner_than_its_session(world: &World) {
    let (agent, command, _) = start_agent(world, "--session a --name agent");
    let api = world.serve("api --session a --backend subreaper -- fixture listener");
    let keeper = api.server.parent();
    kill_pair(&keeper, &keeper.parent());
    kill_pair(&command.parent(), &agent.process);
    world.run("tenure session end a").exits(2);
    assert_includes(&world.show("agent --session a"), json!({"cleanup": {"state": "unknown"}}));
    world.wait_until_all_settled();
}

/// The folder is made again by the next command, and then looks as if nothing had ever run.
fn a_deleted_state_folder_leaves_no_false_clean(world: &World) {
    assert_unknown_after(world, |_| {
        fs::remove_dir_all(world.state()).unwrap();
        world.run("tenure run -- true").exits(0);
    });
}

fn a_deleted_state_file_leaves_no_false_clean(world: &World) {
    assert_unknown_after(world, |web| fs::remove_file(world.state().join("live").join(web.id())).unwrap());
}

#[track_caller]
fn assert_unknown_after(world: &World, damage: impl FnOnce(&Served)) {
    let (mut agent, _, web) = start_agent(world, "--record r.json");
    damage(&web);
    agent.say("0");
    agent.finish().exits(2);
    assert_includes(&world.read_json("r.json"), json!({"cleanup": {"state": "unknown"}}));
}

/// Without a cgroup, nothing can find this server once its guards are dead.
pub(super) const ORPHANED_SERVER: &str = "fixture listener daemon; exec fixture idle";

pub(super) fn lose(service: &Served) {
    let keeper = service.server.parent();
    kill_pair(&keeper, &keeper.parent());
}

fn a_loss_that_a_listing_has_settled_still_counts(world: &World) {
    let (mut agent, _, _) = start_agent(world, "--session a --record r.json");
    world.write("server", ORPHANED_SERVER);
    let api = world.serve("api --session a --backend subreaper -- sh server");
    lose(&api);
    world.run("tenure ps --session a").exits(0);
    agent.say("0");
    agent.finish().exits(2);
    assert!(api.server.is_alive());
    assert_includes(&world.read_json("r.json"), json!({"cleanup": {"state": "unknown"}}));
    // It was not in the next owner's time.
    world.run("tenure session run --session a -- true").exits(0);
}

fn a_loss_inside_its_own_tree_does_not_count(world: &World) {
    world.write("server", ORPHANED_SERVER);
    let script = "tenure serve api --backend subreaper --json -- sh server >api.json; exec fixture tree";
    let mut agent = world.command("tenure session run --").sh(script).start();
    agent.ready();
    let api = Served::from(world.read_json("api.json"));
    lose(&api);
    world.run("tenure ps --all").exits(0);
    agent.say("0");
    agent.finish().exits(0);
    api.assert_gone();
}

fn verdict_of(world: &World, session: &str) -> Option<i32> {
    world.run(format!("tenure report --session {session}")).status.code()
}

fn a_failure_stays_with_the_parent_that_it_had(world: &World) {
    let as_session = |session: &str, line: &str| world.command(line).env("TENURE_SESSION", session).run();
    as_session("a", "tenure session run --session ci --name unit -- false").exits(1);
    as_session("b", "tenure session run --session ci --name lint -- true").exits(0);
    assert_eq!(["a", "b", "ci"].map(|session| verdict_of(world, session)), [Some(1), Some(0), Some(1)]);
    as_session("ci", "tenure run --name unit -- true").exits(0);
    assert_eq!(["a", "b", "ci"].map(|session| verdict_of(world, session)), [Some(1), Some(0), Some(0)]);
}

fn a_child_that_is_not_on_file_is_a_gap(world: &World) {
    world.run("tenure run --session a -- true").exits(0);
    let script = r#"chmod a-w "$TENURE_HOME/sessions"; tenure session run -- false; chmod u+w "$TENURE_HOME/sessions""#;
    world.sh(script).env("TENURE_SESSION", "a").run().exits(0);
    assert_eq!(verdict_of(world, "a"), Some(2));

    world.run("tenure run --session b -- true").exits(0);
    world.command("tenure session run --session child -- false").env("TENURE_SESSION", "b").run().exits(1);
    fs::write(world.state().join("sessions/child/session.json"), "").unwrap();
    assert_eq!(verdict_of(world, "b"), Some(2));
}
