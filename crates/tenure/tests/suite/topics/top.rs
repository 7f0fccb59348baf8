//! `top`. Only what has changed is drawn, so these tests look for single words.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        a_sample_has_each_process_with_its_port,
        a_person_reads_a_log_and_stops_a_service,
        an_agent_cannot_stop_another_sessions_service,
        the_terminal_is_given_back_after_a_signal,
    ]);
}

fn serve(world: &World) -> Value {
    let serve = world.command("tenure serve web --session b --json --");
    serve.sh(r"printf '\033]0;tit%s\007\n' le; fixture reveal; :").run().exits(0).json()
}

fn a_sample_has_each_process_with_its_port(world: &World) {
    let web = serve(world);
    let sample = world.run("tenure top --json").exits(0).json();
    assert_includes(
        &sample,
        json!([{"record": {"id": web["id"]}, "processes": [{"ports": []}, {"command": "fixture reveal", "ports": [web["lease"]["port"]]}]}]),
    );
    let [shell, server] = [0, 1].map(|index| &sample[0]["processes"][index]);
    assert_eq!(server["parent"], shell["pid"]);
    assert!((100_000..1 << 30).contains(&server["resident_bytes"].as_u64().unwrap()));
    world.run("tenure top --json --session a").exits(0).prints("[]\n");
    world.run("tenure top").exits(125).mentions("needs a terminal");
}

fn a_person_reads_a_log_and_stops_a_service(world: &World) {
    let web = serve(world);
    let (top, mut terminal) = world.command("tenure top").start_in_terminal();
    terminal.expect(&web["lease"]["port"].to_string());
    terminal.press("jl");
    assert!(!terminal.expect("title").contains("\x1b]"));
    terminal.press("qsn");
    terminal.expect("PORTS");
    terminal.press("s");
    terminal.expect("y/n");
    assert!(world.is_anything_left());
    terminal.press("y");
    eventually("it is stopped", || world.history().iter().any(|record| record["outcome"] == "stopped"));
    world.assert_nothing_left();
    terminal.press("q");
    terminal.expect("\x1b[?1049l");
    top.finish().exits(0);
}

fn an_agent_cannot_stop_another_sessions_service(world: &World) {
    serve(world);
    let (_top, mut terminal) = world.command("tenure top").env("TENURE_SESSION", "a").start_in_terminal();
    terminal.expect("PORTS");
    terminal.press("jsy");
    terminal.expect("cannot");
    assert!(world.is_anything_left());
}

fn the_terminal_is_given_back_after_a_signal(world: &World) {
    let script =
        r#"was=$(stty -g); sh -c 'echo ready $$; exec tenure top'; echo "$? $(stty -g)" | grep -c "^143 $was$""#;
    let (shell, mut terminal) = world.sh(script).start_in_terminal();
    let top = terminal.ready();
    terminal.expect("Nothing");
    top.signal(Signal::TERM);
    terminal.expect("\x1b[?1049l");
    shell.finish().exits(0);
}
