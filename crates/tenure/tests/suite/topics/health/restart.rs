//! `restart` of a service that has died, of several, and of a whole stack.

use super::{await_state, lease};
use crate::support::{Served, Signal, Suite, World, assert_includes, json, tests};

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        a_dead_service_is_started_from_its_file,
        a_dead_service_with_no_file_is_never_run_from_its_record,
        a_stack_restarts_in_the_order_of_its_needs,
        a_wrong_name_restarts_nothing,
    ]);
}

const STACK: &str = r#"
    [services.web]
    command = "echo web >> starts; exec fixture listener"
    needs = "api"
    [services.api]
    command = "echo api >> starts; exec fixture listener"
    needs = "db"
    [services.db]
    command = "echo db >> starts; exec fixture listener"
"#;

fn a_dead_service_is_started_from_its_file(world: &World) {
    world.write("tenure.toml", STACK);
    world.run("tenure up").exits(0);
    for by_id in [false, true] {
        let api = Served::from(world.show("api"));
        api.server.signal(Signal::KILL);
        await_state(world, "api", "failed");
        let target = if by_id { api.id() } else { "api" };
        let again = Served::from(world.run(format!("tenure restart {target} --json")).exits(0).json());
        assert_eq!(again.port, api.port);
    }
    assert_eq!(world.read("starts"), "db\napi\nweb\napi\napi\n");
    world.run("tenure down").exits(0);
    world.assert_all_settled();
}

fn a_dead_service_with_no_file_is_never_run_from_its_record(world: &World) {
    world.serve("web -- fixture listener at=127.0.0.1").server.signal(Signal::KILL);
    await_state(world, "web", "failed");
    world.run("tenure restart web").exits(1).mentions("tenure serve web -- fixture listener at=127.0.0.1");
    world.wait_until_all_settled();
}

fn a_stack_restarts_in_the_order_of_its_needs(world: &World) {
    world.write("tenure.toml", STACK);
    world.run("tenure up").exits(0);
    let other = world.serve("other -- fixture listener");
    world.write("starts", "");
    let records = world.run("tenure restart --json").exits(0).json();
    let second = |name: &str| json!({"name": name, "outcome": "running", "lease": {"generation": 2}});
    assert_includes(&records, json!([second("web"), second("api"), second("db")]));
    assert_eq!(world.read("starts"), "db\napi\nweb\n");
    other.assert_untouched();

    world.write("starts", "");
    assert_eq!(world.run("tenure restart web other db web --json").exits(0).list().len(), 3);
    assert_eq!(world.read("starts"), "db\nweb\n");
    other.assert_gone();
    world.run("tenure session end").exits(0);
}

fn a_wrong_name_restarts_nothing(world: &World) {
    world.run("tenure restart").exits(125).mentions("tenure restart NAME");
    let web = world.serve("web -- fixture listener");
    world.run("tenure restart web wbe").exits(1).mentions("wbe");
    web.assert_untouched();
    assert_eq!(lease(world, "web")["generation"], 1);
    world.run("tenure stop web").exits(0);
}
