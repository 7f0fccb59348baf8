//! Who shares a worktree's stack, and what each may do to it.

use super::{SERVICES, SHARED, User, live_count, stack, stop_all};
use crate::support::{self, Need, Suite, World, assert_includes, json, tests, text};

pub fn register(suite: &mut Suite) {
    suite.add(
        tests![
            an_agent_uses_the_persons_stack,
            a_person_stops_the_stack_that_an_agent_started,
            a_starter_may_stop_until_another_has_used_it,
            an_agent_is_told_of_the_stack,
            a_job_has_a_stack_of_its_own,
            a_cd_alone_gives_no_right,
            a_visitor_that_starts_the_stack_shares_it,
            what_anothers_service_needs_is_not_stopped,
            a_step_waits_for_anothers_run,
            a_step_that_the_other_run_has_done_is_not_done_again,
            a_run_waits_for_anothers_step,
            so_is_one_of_a_procfile,
            a_second_file_is_no_way_in,
            an_entry_reaches_only_what_it_has_started,
            a_service_under_a_persons_debugger_is_shared,
            a_changed_definition_restarts_it,
            adding_the_key_shares_a_running_stack,
            without_the_key_each_is_told_of_the_other,
            a_session_is_named_without_its_digest,
            several_services_are_stopped_by_name,
        ]
        .needs(Need::Program("git"))
        .by(support::User::Ordinary),
    );
    suite.add(tests![a_person_in_a_subfolder_outside_git_shares_it]);
    suite.add(tests![ps_says_that_it_keeps_its_starters_fence].needs(Need::Fence).needs(Need::Program("git")));
}

fn an_agent_uses_the_persons_stack(world: &World) {
    let person = User::person(world, stack());
    person.run("tenure up").exits(0);
    let (db, web, agent) = (person.server("db"), person.server("web"), person.agent("one"));
    assert_eq!((agent.test(), live_count(world)), (web.server.pid, 2));
    assert!(agent.run("tenure env").exits(0).stdout.contains(&format!("TENURE_PORT_DB={}", db.port)));
    assert!(agent.run("tenure logs db").exits(0).stdout.contains("listening"));

    for line in ["tenure stop web", "tenure down", "tenure renew db --ttl 1s"] {
        agent.run(line).exits(3).mentions("a person may stop it");
    }
    agent.run(format!("tenure port {} --release", db.port)).exits(3);
    agent.run(format!("tenure session end {}", text(&db.record["session"]))).exits(3);
    agent.run("tenure serve db -- fixture listener").exits(1).mentions("tenure up db");
    agent.run("tenure session end").exits(0);
    web.assert_untouched();

    agent.run("tenure restart web").exits(0);
    web.assert_gone();
    db.assert_untouched();
    let table = person.run("tenure ps").exits(0).stdout.clone();
    let row = |name: &str| table.lines().find(|line| line.contains(&format!(" {name} "))).unwrap();
    assert!(row("web").contains("restarted by claude@one") && row("db").contains("started by you"), "{table}");
    stop_all(world);
}

fn a_person_stops_the_stack_that_an_agent_started(world: &World) {
    let person = User::person(world, stack());
    let pid = person.agent("one").test();
    person.run("tenure up").exits(0).mentions("already running");
    let web = person.server("web");
    assert_eq!((web.server.pid, live_count(world)), (pid, 2));
    person.run("tenure down").exits(0);
    web.assert_gone();
    assert_eq!(live_count(world), 0);
    stop_all(world);
}

fn a_starter_may_stop_until_another_has_used_it(world: &World) {
    let person = User::person(world, stack());
    let (one, two) = (person.agent("one"), person.agent("two"));
    one.test();
    two.run("tenure down").exits(3).mentions("you did not start it");
    one.run("tenure down").exits(0);
    assert_eq!(live_count(world), 0);

    one.run("tenure up").exits(0);
    two.test();
    let (db, web) = (person.server("db"), person.server("web"));
    one.run("tenure stop db").exits(3).mentions("claude@two has used it");
    // Nothing is stopped unless all may be.
    one.run("tenure restart web").exits(0);
    web.assert_gone();
    let web = person.server("web");
    one.run("tenure down").exits(3);
    web.assert_untouched();
    one.run("tenure stop web").exits(0);
    web.assert_gone();
    db.assert_untouched();
    stop_all(world);
}

fn an_agent_is_told_of_the_stack(world: &World) {
    let person = User::person(world, SERVICES);
    let start = r#"echo '{"hook_event_name": "SessionStart"}' | tenure hook claude"#;
    let is_told = || person.job().run(start).exits(0).stdout.contains("has one stack");
    assert!(!is_told());
    world.write("shop/tenure.toml", stack());
    assert!(is_told());
}

fn a_job_has_a_stack_of_its_own(world: &World) {
    let person = User::person(world, stack());
    let job = person.job();
    let jobs_pid = job.test();
    person.run("tenure up").exits(0).mentions("session job runs");
    let web = person.server("web");
    assert_ne!(web.server.pid, jobs_pid);
    assert_eq!(job.test(), jobs_pid);
    job.run(format!("tenure restart {}", web.id())).exits(3);
    job.run(format!("tenure up --session {}", text(&web.record["session"]))).exits(3);
    job.run("tenure down").exits(0);
    web.assert_untouched();
    assert_eq!(live_count(world), 2);
    stop_all(world);
}

fn a_cd_alone_gives_no_right(world: &World) {
    let person = User::person(world, stack());
    let (agent, there) = (person.agent("one"), person.add_worktree("fix"));
    let neighbour = there.agent("two");
    there.run("tenure up").exits(0);
    let (web, visitor) = (there.server("web"), agent.cd("fix"));
    visitor.run(format!("tenure restart {}", web.id())).exits(3);
    visitor.run(format!("tenure restart {} --session claude@two", web.id())).exits(3);
    visitor.run("tenure up --session claude@two").exits(3);
    assert_ne!(visitor.test(), web.server.pid);
    assert_eq!(neighbour.test(), web.server.pid);
    visitor.run("tenure down").exits(0);
    web.assert_untouched();
    stop_all(world);
}

fn a_visitor_that_starts_the_stack_shares_it(world: &World) {
    let person = User::person(world, stack());
    let (agent, bystander, there) = (person.agent("one"), person.agent("two"), person.add_worktree("fix"));
    let pid = agent.cd("fix").test();
    assert_eq!((there.test(), agent.cd("fix").test(), live_count(world)), (pid, pid, 2));
    let web = there.server("web");
    bystander.cd("fix").run(format!("tenure restart {}", web.id())).exits(3);
    agent.cd("fix").run("tenure restart web").exits(0);
    web.assert_gone();
    stop_all(world);
}

fn what_anothers_service_needs_is_not_stopped(world: &World) {
    let person = User::person(world, stack());
    let agent = person.agent("one");
    agent.run("tenure up").exits(0);
    person.run("tenure url web").exits(0);
    agent.run("tenure stop db").exits(3).mentions("web needs it");
    stop_all(world);
}

fn a_step_waits_for_anothers_run(world: &World) {
    let step = "[services.migrate]\noneshot = true\ncommand = 'cp new schema'\nsources = 'new'";
    let web = "[services.web]\ncommand = 'exec fixture listener'\nsources = []\nneeds = 'migrate'";
    let person = User::person(world, format!("{SHARED}{step}\n{web}"));
    world.write("shop/new", "1");
    let mut run = person.command("exec tenure with web -- fixture tree").start();
    run.ready();
    world.write("shop/new", "2");
    let waiting = person.agent("one").command("exec tenure with web -- true 2> ../told").start();
    let is_told = || std::fs::read_to_string(world.path("told")).is_ok_and(|told| told.contains("waiting for"));
    support::eventually("the agent waits", is_told);
    assert_eq!(world.read("shop/schema"), "1");
    run.say("0");
    waiting.finish().exits(0);
    assert_eq!(world.read("shop/schema"), "2");
    stop_all(world);
}

const MIGRATED: &str = "
[services.db]
command = 'exec fixture listener'

[services.migrate]
oneshot = true
command = 'cat new >> schema; until test -e go; do sleep 0.01; done; echo done >> schema'
sources = 'new'
needs = 'db'

[services.web]
command = 'exec fixture listener'
sources = []
needs = 'migrate'
";

fn await_line(world: &World, file: &str, words: &str) {
    support::eventually(words, || std::fs::read_to_string(world.path(file)).is_ok_and(|text| text.contains(words)));
}

fn a_step_that_the_other_run_has_done_is_not_done_again(world: &World) {
    let person = User::person(world, format!("{SHARED}{MIGRATED}"));
    person.run("touch go && echo 1 > new").exits(0);
    let mut run = person.command("exec tenure with web -- sh -c 'echo began; read -r _; tenure up'").start();
    run.expect("began");
    world.write("shop/new", "2\n");
    let waiting = person.agent("one").command("exec tenure with web -- true 2> ../told").start();
    await_line(world, "told", "waiting for");
    run.say("");
    run.finish().exits(0);
    waiting.finish().exits(0);
    assert_eq!(world.read("shop/schema"), "1\ndone\n2\ndone\n");
    stop_all(world);
}

fn a_run_waits_for_anothers_step(world: &World) {
    let person = User::person(world, format!("{SHARED}{MIGRATED}"));
    let up = person.command("echo begun > new && exec tenure up").start();
    await_line(world, "shop/schema", "begun");
    let run = person.agent("one").command("exec tenure with db -- cat schema 2> ../told").start();
    await_line(world, "told", "waiting for migrate");
    world.write("shop/go", "");
    run.finish().exits(0).prints("begun\ndone\n");
    up.finish().exits(0);
    stop_all(world);
}

fn a_second_file_is_no_way_in(world: &World) {
    let person = User::person(world, stack());
    let (agent, there) = (person.agent("one"), person.add_worktree("fix"));
    there.run("tenure up && mkdir docs && cp tenure.toml docs").exits(0);
    let web = there.server("web");
    agent.cd("fix/docs").run("tenure up").exits(0);
    agent.cd("fix").run(format!("tenure restart {}", web.id())).exits(3);
    web.assert_untouched();
    stop_all(world);
}

fn an_entry_reaches_only_what_it_has_started(world: &World) {
    let person = User::person(world, SHARED);
    let (one, two) = (person.agent("one"), person.agent("two"));
    person.run("tenure serve mine -- fixture listener").exits(0);
    two.run("tenure serve theirs -- fixture listener").exits(0);
    let (mine, theirs) = (person.server("mine"), two.server("theirs"));
    let release = format!("port {} --release", mine.port);
    let verbs = ["stop mine", "restart mine", "stop theirs", &release, "session end", "session end claude@two"];
    let refused: String = verbs.map(|verb| format!("tenure {verb}; test $? = 3 || exit 1; ")).concat();
    let step = format!("{refused} tenure serve own -- fixture listener && tenure stop own");
    world.write("shop/tenure.toml", format!("{SHARED}services.step = {{ oneshot = true, command = '{step}' }}"));
    one.run("tenure up").exits(0);
    mine.assert_untouched();
    theirs.assert_untouched();
    stop_all(world);
}

fn a_service_under_a_persons_debugger_is_shared(world: &World) {
    let person = User::person(world, stack());
    let mut debugger = person.command("exec tenure serve web --foreground -- fixture listener").start();
    let server = debugger.ready();
    let agent = person.agent("one");
    assert_eq!(agent.test(), server.pid);
    agent.run("tenure stop web").exits(3);
    person.run("tenure with web -- tenure restart db").exits(1).mentions("db");
    assert_includes(&world.last_record(), json!({"attribution": [{}, {"name": "db", "verdict": "rejected"}]}));
    stop_all(world);
}

fn so_is_one_of_a_procfile(world: &World) {
    let person = User::person(world, "");
    world.write("shop/Procfile", "web: exec fixture listener\nworker: exec fixture idle\n");
    person.run("rm tenure.toml && tenure up && tenure stop web").exits(0);
    let mut debugger = person.command("exec tenure serve web --foreground -- fixture listener").start();
    let server = debugger.ready();
    assert_eq!(person.agent("one").test(), server.pid);
    stop_all(world);
}

fn a_changed_definition_restarts_it(world: &World) {
    let file = |setting: &str| format!("{SHARED}[services.web]\ncommand = 'SETTING={setting} exec fixture app'");
    let person = User::person(world, file("old"));
    person.run("tenure up").exits(0);
    world.write("shop/tenure.toml", file("new"));
    person.agent("one").run("tenure with web -- fixture fetch web").exits(0).prints("new\n");
    assert!(person.run("tenure ps").exits(0).stdout.contains("restarted by claude@one"));
    world.write("shop/tenure.toml", file("newer"));
    person.run("tenure up && tenure with web -- fixture fetch web > out").exits(0);
    assert_eq!((world.read("shop/out"), live_count(world)), ("newer\n".into(), 1));
    stop_all(world);
}

fn adding_the_key_shares_a_running_stack(world: &World) {
    let person = User::person(world, SERVICES);
    person.run("tenure up").exits(0);
    world.write("shop/tenure.toml", stack());
    let pid = person.agent("one").test();
    assert_eq!((person.test(), live_count(world)), (pid, 2));
    stop_all(world);
}

fn without_the_key_each_is_told_of_the_other(world: &World) {
    let person = User::person(world, SERVICES);
    let agent = person.agent("one");
    agent.run("tenure up").exits(0);
    person.run("tenure down").exits(0).mentions("session claude@one runs").mentions("scope = \"worktree\"");
    person.run("tenure up").exits(0).mentions("session claude@one runs");
    agent.run("tenure down").exits(0);
    agent.run("tenure with web -- true").exits(0).mentions("session shop@").mentions("scope = \"worktree\"");
    assert_eq!(live_count(world), 4);
    stop_all(world);
}

fn a_session_is_named_without_its_digest(world: &World) {
    let person = User::person(world, stack());
    person.add_worktree("fix").run("tenure up").exits(0);
    let web = person.cd("fix").server("web");
    assert_eq!(person.run("tenure ps --session fix --json").exits(0).list().len(), 2);
    person.agent("one").run("tenure session end fix").exits(3);
    person.agent("two").run("tenure ps --session claude").exits(125).mentions("claude@one and claude@two");
    person.run("tenure report --session fix").exits(2);

    // A verb that starts work makes a session of that very name, which then comes first.
    person.run("tenure run --session fix -- true && tenure session end fix").exits(0);
    web.assert_untouched();
    person.run("tenure up").exits(0);
    let main = person.server("web");
    assert_eq!(person.run("tenure ps --session shop --json").exits(0).list().len(), 2);
    person.run("tenure renew web --ttl 1h --session shop").exits(0);
    person.run("tenure session end shop").exits(1);
    main.assert_untouched();
    person.cd("fix").run("tenure session end shop").exits(0);
    main.assert_gone();
    web.assert_untouched();

    person.run("tenure serve plain -- fixture listener && tenure url plain --session shop").exits(0);
    person.run("tenure stop plain --session shop").exits(1);
    stop_all(world);
}

fn several_services_are_stopped_by_name(world: &World) {
    let person = User::person(world, format!("{SERVICES}[services.docs]\ncommand = 'exec fixture listener'"));
    person.run("tenure up").exits(0);
    let [db, web, docs] = ["db", "web", "docs"].map(|name| person.server(name));
    person.run("tenure down dbb").exits(125).mentions("did you mean 'db'");
    person.run("tenure stop docs nothing").exits(1);
    let stopped = person.run("tenure down db --json").exits(0).list();
    assert_eq!([&stopped[0]["name"], &stopped[1]["name"]], ["web", "db"]);
    db.assert_gone();
    web.assert_gone();
    docs.assert_untouched();
    person.run("tenure up db").exits(0);
    assert_eq!(person.run("tenure stop db docs db --json").exits(0).list().len(), 2);
    world.assert_all_settled();
}

fn a_person_in_a_subfolder_outside_git_shares_it(world: &World) {
    world.run("mkdir -p shop/api").exits(0);
    world.write("shop/tenure.toml", stack());
    let person = User { world, folder: "shop", variable: None };
    let pid = person.test();
    assert_eq!(person.cd("shop/api").test(), pid);
    person.cd("shop/api").run("tenure down").exits(0);
    assert_eq!(live_count(world), 0);
    stop_all(world);
}

fn ps_says_that_it_keeps_its_starters_fence(world: &World) {
    let person = User::person(world, stack());
    person.run("tenure session run --fence -- tenure up db && tenure up web").exits(0);
    let table = person.run("tenure ps").exits(0).stdout.clone();
    let fenced: Vec<_> = table.lines().filter(|line| line.contains("fenced")).collect();
    assert!(matches!(fenced[..], [row] if row.contains(" db ")), "{table}");
    stop_all(world);
}
