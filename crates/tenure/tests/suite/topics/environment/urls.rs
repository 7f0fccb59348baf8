//! The key `url` and the flag `--url`.

use super::{API, down, port, variables_of};
use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        the_url_is_given_out_everywhere,
        a_password_reaches_clients_and_no_record,
        a_url_in_a_command_is_recorded_without_its_password,
        a_url_that_could_lead_elsewhere_is_refused,
        only_plain_http_is_probed_or_proxied,
        serve_does_not_return_a_service_with_another_url,
    ]);
    suite.add(
        tests![localhost_is_not_given_out_while_a_stranger_shares_it, a_host_that_misses_the_listener_is_replaced]
            .needs(Need::Ipv6),
    );
}

const WEB: &str = "[services.web]\ncommand = ['fixture', 'listener']\nurl = 'http://localhost:{port}/app'\n";

fn the_url_is_given_out_everywhere(world: &World) {
    world.write("tenure.toml", format!("{API}env.WEB = '{{web.url}}'\n{WEB}needs = 'api'"));
    let started = world.run("tenure up");
    let url = format!("http://localhost:{}/app", port(world, "web"));
    assert!(started.exits(0).stdout.contains(&url));
    assert_eq!(variables_of(world, "api")["WEB"], url);
    for verb in ["up", "ps", "show web", "url web", "env", "restart web", "with web -- printenv TENURE_URL_WEB"] {
        assert!(world.run(format!("tenure {verb}")).exits(0).stdout.contains(&url), "{verb}");
    }
    assert_includes(&world.last_record(), json!({"attribution": [{"verdict": "accepted"}, {"verdict": "accepted"}]}));
    let stable = world.run("tenure url web --stable").exits(0).stdout.clone();
    assert_eq!(
        http::get(stable.trim(), "/").head.header("tenure-marker"),
        world.show("web")["lease"]["marker"].as_str()
    );
    world.stop_proxy();
    down(world);
}

fn a_password_reaches_clients_and_no_record(world: &World) {
    let serve = "tenure serve db --url postgres://me:hunter2@127.0.0.1:{port}/shop -- fixture listener";
    let log = world.path("debug.log");
    let run = |line: &str| world.command(line).env("TENURE_LOG", &log).run().exits(0).stdout.clone();
    let started = run(serve);
    let url = format!("postgres://me:hunter2@127.0.0.1:{}/shop\n", port(world, "db"));
    assert_eq!(started, url);
    for line in [serve, "tenure url db", "tenure restart db", "tenure with db -- printenv TENURE_URL_DB"] {
        assert_eq!(run(line), url, "{line}");
    }
    for verb in ["ps", "ps --json", "show db --json", "stop db --json", "show db"] {
        assert!(run(&format!("tenure {verb}")).contains("postgres://me:***@127.0.0.1:"), "{verb}");
    }
    let step = "services.seed = { oneshot = true, command = 'echo {api.url} > told', needs = 'api' }";
    world.write("tenure.toml", format!("{step}\n{API}url = 'pg://me:hunter2@localhost:{{port}}'"));
    assert!(!run("tenure up --json").contains("hunter2") && world.read("told").contains("hunter2"));
    down(world);
    world.command("grep -r hunter2").arg(world.state()).arg(&log).run().exits(1);
}

fn a_url_in_a_command_is_recorded_without_its_password(world: &World) {
    let odd = "services.odd.command = ['{api.url}']";
    world.write("tenure.toml", format!("{odd}\n{API}url = 'pg://me:hunter2@localhost:{{port}}?token=hunter2'"));
    world.run("tenure up api").exits(0);
    for verb in ["exec", "with"] {
        let given = world.sh(format!("tenure {verb} api -- echo \"$(tenure url api)\" pg://other:kept@host")).run();
        assert!(given.exits(0).stdout.contains("me:hunter2@"));
        let shown = format!("pg://me:***@localhost:{}?token=***", port(world, "api"));
        assert_eq!(world.last_record()["command"], json!(["echo", shown, "pg://other:kept@host"]));
        let as_program = world.sh(format!("tenure {verb} api -- \"$(tenure url api)\"")).run();
        assert!(!as_program.exits(127).stderr.contains("hunter2"));
    }
    assert!(!world.run("tenure up odd").exits(127).mentions("cannot run 'pg://me:***@").stderr.contains("hunter2"));
    down(world);
    world.assert_state_lacks("hunter2");
}

fn a_url_that_could_lead_elsewhere_is_refused(world: &World) {
    for (url, hint) in [("https://me:hunter2@example.test:{port}", "host must be"), ("http://localhost:3000", "{port}")]
    {
        world.write("tenure.toml", format!("{API}url = '{url}'"));
        for line in ["up".into(), format!("serve web --url {url} -- fixture listener")] {
            assert!(!world.run(format!("tenure {line}")).exits(125).mentions(hint).stderr.contains("hunter2"));
        }
    }
    // The shell would run the first part in the background, and take the step for a success.
    let step = "services.seed = { oneshot = true, command = 'echo {api.url} > told' }";
    let file = format!("{step}\n{API}url = 'pg://localhost:{{port}}?a=1&b=2'");
    world.write("tenure.toml", &file);
    world.run("tenure up").exits(125).mentions("put it in quotes");
    assert!(world.history().is_empty());
    world.write("tenure.toml", file.replace("{api.url}", "\"{api.url}\""));
    world.run("tenure up").exits(0);
    assert_eq!(world.read("told"), format!("pg://localhost:{}?a=1&b=2\n", port(world, "api")));
    down(world);
}

fn only_plain_http_is_probed_or_proxied(world: &World) {
    world.run("tenure serve web --url https://localhost:{port} -- fixture listener").exits(0);
    assert_includes(&world.run("tenure probe web --json").exits(2).json(), json!({"verdict": "unknown"}));
    for verb in ["url web --stable", "url web --pinned", "with web --pinned -- echo ran"] {
        world.run(format!("tenure {verb}")).exits(125).mentions("plain HTTP").prints("");
    }
    assert!(!world.run("tenure logs web").exits(0).stdout.contains("answered"), "it was sent a request");
    world.run("tenure stop web").exits(0);
}

fn serve_does_not_return_a_service_with_another_url(world: &World) {
    let serve = |flags: &str| world.run(format!("tenure serve web {flags} -- fixture listener"));
    let first = serve("--url https://localhost:{port}").exits(0).stdout.clone();
    serve("").exits(0).prints(&first);
    serve("--url https://localhost:{port}/other").exits(1).mentions("that --url");
    world.run("tenure stop web").exits(0);
}

fn localhost_is_not_given_out_while_a_stranger_shares_it(world: &World) {
    world.write("tenure.toml", format!("{WEB}{API}needs = 'web'\nenv.WEB = '{{web.url}}'"));
    world.run("tenure up").exits(0);
    let port = port(world, "web");
    let mut stranger = world.command(format!("fixture listener at=::1 port={port}")).start();
    stranger.expect("listening");
    for verb in ["up", "ps", "url web", "env", "exec api -- printenv WEB"] {
        let printed = world.run(format!("tenure {verb}")).exits(0).stdout.clone();
        assert!(printed.contains(&format!("http://127.0.0.1:{port}/app")) && !printed.contains("localhost"), "{verb}");
    }
    world.run("tenure url web").mentions("localhost may lead to a process outside every workload");
    // api was told `localhost` before the stranger came.
    for service in ["web", "api"] {
        world.run(format!("tenure with {service} -- echo ran")).exits(1).mentions("cannot run against web").prints("");
    }
    world.run("tenure probe web").exits(1);
    drop(stranger);
    world.run("tenure url web").exits(0).prints(&format!("http://localhost:{port}/app\n"));
    down(world);
}

fn a_host_that_misses_the_listener_is_replaced(world: &World) {
    let started = world.run("tenure serve web --url ws://127.0.0.1:{port}/a -- fixture listener at=::1");
    started.exits(0).prints(&format!("ws://[::1]:{}/a\n", port(world, "web")));
    world.run("tenure with web -- printenv TENURE_URL_WEB").exits(0).prints(&started.stdout);
    world.run("tenure stop web").exits(0);
}
