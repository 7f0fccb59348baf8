//! The top-level `[env]` and `env_file`, under `up`, `with` and `env`.

use super::{API, DB, down, port, variables_of};
use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        the_stacks_variables_win_in_one_order_everywhere,
        eval_gives_each_value_whole_and_runs_nothing,
        a_service_that_is_not_running_has_the_address_that_it_will_get,
        a_step_is_told_the_port_that_up_has_reserved,
        a_strangers_port_is_never_given_out,
        top_level_keys_count_for_freshness,
        with_takes_the_variables_of_the_stack_that_it_is_bound_to,
        a_file_without_the_keys_need_not_be_readable,
        tenures_own_variables_are_not_the_files_to_set,
        a_stable_url_is_known_before_its_service_runs,
        the_port_of_an_env_file_is_never_passed_on,
        a_secret_of_an_env_file_can_be_joined_with_a_port,
        a_mistake_in_a_plain_file_does_not_stop_a_run_against_a_live_service,
        what_a_service_needs_is_bound_in_spite_of_a_mistake,
        a_misspelt_main_is_no_missing_file,
        a_service_in_the_foreground_gets_the_variables_of_its_entry,
    ]);
}

fn the_stacks_variables_win_in_one_order_everywhere(world: &World) {
    let top = "env_file = 'top.env'\n[env]\nC = 'env'\nD = 'env'\nDATABASE_URL = '{db.url}'\n";
    world.write("tenure.toml", format!("{top}{DB}{API}env_file = 'own.env'\nenv.D = 'own'\n"));
    world.write("top.env", "A=top\nB=top\nC=top\nD=top\nDATABASE_URL=postgres://production\n");
    world.write("own.env", "B=own after ${A}\nC=own\nD=own file\n");
    let caller = "export A=caller Z=caller DATABASE_URL=postgres://production;";
    let print = "sh -c 'echo $Z $A $B $C $D $DATABASE_URL'";
    world.sh(format!("{caller} tenure up")).run().exits(0);
    let url = format!("postgres://127.0.0.1:{}/shop", port(world, "db"));
    assert_includes(
        &variables_of(world, "api"),
        json!({"Z": "caller", "A": "top", "B": "own after top", "C": "env", "D": "own", "DATABASE_URL": url}),
    );
    for verb in ["tenure with db --", "tenure with api --", "eval \"$(tenure env)\";"] {
        world.sh(format!("{caller} {verb} {print}")).run().exits(0).prints(&format!("caller top top env env {url}\n"));
    }
    let exec = world.sh(format!("{caller} tenure exec api -- {print}")).run();
    exec.exits(0).prints(&format!("caller top own after top env own {url}\n"));
    world.sh(format!("{caller} tenure run -- {print}")).run().prints("caller caller postgres://production\n");
    down(world);
}

fn eval_gives_each_value_whole_and_runs_nothing(world: &World) {
    let value = "it's \"$(touch ran)\" `touch ran` \\\n\t\u{1b}[2J é\n\n";
    let odd = "'x;touch ran' = 1\n'a.b' = 2\nRANDOM = 'a[$(touch ran)]'\n";
    world.write("tenure.toml", format!("[env]\nKEY = {}\n{odd}", json!(value)));
    for shell in ["sh", "bash"] {
        let evaluated = world.command(format!("{shell} -ec")).arg("eval \"$(tenure env)\"; printf %s \"$KEY\"").run();
        evaluated.exits(0).prints(value).mentions("a.b is left out").mentions("RANDOM is left out");
    }
    assert!(!world.path("ran").exists());
    assert_includes(&world.run("tenure env --json").exits(0).json(), json!({"KEY": value, "a.b": "2"}));
}

fn a_service_that_is_not_running_has_the_address_that_it_will_get(world: &World) {
    world.write("tenure.toml", format!("env.DATABASE_URL = '{{db.url}}'\n{DB}{API}"));
    let printed = world.run("tenure env --json");
    printed.exits(0).mentions("db is not running");
    let url = printed.json()["DATABASE_URL"].clone();
    world.run("tenure with api -- printenv DATABASE_URL").exits(0).prints(&format!("{}\n", text(&url)));
    assert_eq!(world.live().len(), 1, "only api was asked for");
    world.run("tenure up").exits(0);
    assert_eq!((&world.show("db")["lease"]["url"], &variables_of(world, "api")["DATABASE_URL"]), (&url, &url));
    down(world);
}

fn a_step_is_told_the_port_that_up_has_reserved(world: &World) {
    let step = "[services.note]\noneshot = true\ncommand = 'tenure env --json > told'\n";
    world.write("tenure.toml", format!("env.API = '{{api.port}}'\n{step}{API}needs = 'note'"));
    world.run("tenure up").exits(0);
    assert_eq!(world.read_json("told")["API"], port(world, "api").to_string());
    down(world);
}

fn a_strangers_port_is_never_given_out(world: &World) {
    let assert_withheld = |taken: u16| {
        for line in ["tenure with api -- printenv DB", "tenure exec api -- printenv DB", "eval $(tenure env); echo $DB"]
        {
            let told = world.sh(line).run();
            told.exits(0).mentions(&format!("somebody else has db's port {taken}"));
            let given: u16 = told.stdout.trim().parse().unwrap();
            assert!(given != taken && ask(&format!("127.0.0.1:{given}")).is_none(), "{line}");
        }
    };
    // It is not running, and would insist on the stranger's port.
    let taken = spare_port();
    world.serve(format!("other --session stranger --port {taken} -- fixture listener"));
    let strict = format!("{DB}port = {taken}\nstrict_port = true\n");
    world.write("tenure.toml", format!("env.DB = '{{db.port}}'\n{API}{strict}"));
    assert_withheld(taken);
    assert_ne!(variables_of(world, "api")["DB"], taken.to_string());
    world.run("tenure session end stranger --session stranger").exits(0);
    world.run("tenure down").exits(0);

    // It is running, and has lost its listener to the stranger.
    let db = "[services.db]\ncommand = 'fixture listener & exec fixture idle'\n";
    world.write("tenure.toml", format!("env.DB = '{{db.port}}'\n{API}{db}"));
    let db = Served::from(world.run("tenure up --json").exits(0).list().remove(1));
    db.server.signal(Signal::KILL);
    db.server.wait_until_gone();
    world.serve(format!("other --session stranger --port {} --strict-port -- fixture listener", db.port));
    assert_withheld(db.port);
    world.run("tenure session end stranger --session stranger").exits(0);
    down(world);
}

fn top_level_keys_count_for_freshness(world: &World) {
    let write = |a: &str, b: &str, database: &str| {
        let top = format!("env_file = '.env'\n[env]\nA = '{a}'\nB = '{b}'\nURL = '{{db.url}}'\n");
        world.write("tenure.toml", format!("{top}{}{API}sources = []\nenv.B = 'own'", DB.replace("shop", database)));
    };
    let restarts = || world.sh("CALLERS=$$ tenure up").run().exits(0).stderr.clone();
    write("1", "1", "shop");
    world.write(".env", "F=1\nG=${CALLERS}\n");
    restarts();
    write("1", "2", "shop");
    world.write(".env", "# a note\nF='1'\nG=${CALLERS}\n");
    assert!(!restarts().contains("restarting"), "nothing that api gets has changed");

    write("2", "2", "shop");
    assert!(restarts().contains("restarting api: its definition has changed ([env])"));
    world.write(".env", "F=2\n");
    assert!(restarts().contains("restarting api: its definition has changed (the top-level env_file)"));
    write("2", "2", "store");
    assert!(restarts().contains("restarting api: its definition has changed (the url of db)"));
    let url = format!("postgres://127.0.0.1:{}/store", port(world, "db"));
    assert_includes(&variables_of(world, "api"), json!({"A": "2", "F": "2", "URL": url}));
    down(world);
}

fn with_takes_the_variables_of_the_stack_that_it_is_bound_to(world: &World) {
    world.run("mkdir one two").exits(0);
    let mut ids = Vec::new();
    for folder in ["one", "two"] {
        world.write(&format!("{folder}/tenure.toml"), format!("[env]\nDB = '{{db.port}}'\nIN_{folder} = 1\n{DB}"));
        let db = world.sh(format!("cd {folder} && tenure up --json")).run().exits(0).list().remove(0);
        ids.push(text(&db["id"]).to_owned());
    }
    let across = world.sh(format!("cd two && tenure with {} -- printenv DB IN_one IN_two", ids[0])).run();
    across.exits(0).prints(&format!("{}\n1\n1\n", port(world, &ids[0])));
    world.sh("cd one && tenure down && cd ../two && tenure down").run().exits(0);
    world.assert_nothing_left();
}

fn a_file_without_the_keys_need_not_be_readable(world: &World) {
    let web = world.serve("web -- fixture listener");
    let printed = format!("export TENURE_PORT_WEB={}\nexport TENURE_URL_WEB={}\n", web.port, web.url);
    for mistake in ["[services.db]\ncomand = 'x'\nenv.A = 1\n", "<<<<<<< HEAD\n[services.db]\nenv_file = 'a'\n"] {
        world.write("tenure.toml", mistake);
        world.run("tenure env").exits(0).is_quiet().prints(&printed);
        world.write("tenure.toml", format!("{mistake}[env]\nA = 1\n"));
        world.run("tenure env").exits(125).prints("");
        world.run("tenure with web -- echo ran").exits(125).prints("");
    }
    world.run(format!("tenure stop {}", web.id())).exits(0);
}

fn tenures_own_variables_are_not_the_files_to_set(world: &World) {
    for (file, hint) in [
        ("env.TENURE_SESSION = 'other'", "Tenure's own"),
        ("env.A = '{port}'", "name a service"),
        ("[env]\nenv_file = '.env'", "above the first [table]"),
        ("env.A = '{bd.url}'", "did you mean 'db'"),
        ("env.A = '{db.stable_url}'", "the proxy speaks only plain HTTP"),
    ] {
        world.write("tenure.toml", format!("{file}\n{DB}"));
        world.run("tenure up").exits(125).mentions(hint);
    }
    world.write("tenure.toml", "env_file = '.env'");
    world.write(".env", "TENURE_DEFAULT_BEST_EFFORT=true\nA=1\n");
    world.run("tenure env").exits(0).prints("export A=1\n").mentions("TENURE_DEFAULT_BEST_EFFORT is ignored");
}

fn a_stable_url_is_known_before_its_service_runs(world: &World) {
    let web = "[services.web]\ncommand = ['fixture', 'listener']\nneeds = 'api'\n";
    world.write("tenure.toml", format!("env.WEB = '{{web.stable_url}}'\n{API}{web}"));
    let early = world.run("tenure with api -- printenv WEB").exits(0).stdout.clone();
    let web = Served::from(world.run("tenure up --json").exits(0).list().remove(1));
    world.run("tenure url web --stable").exits(0).prints(&early);
    assert_eq!(variables_of(world, "api")["WEB"], early.trim());
    assert_eq!(http::get(early.trim(), "/").head.header("tenure-marker"), web.record["lease"]["marker"].as_str());
    world.stop_proxy();
    down(world);
}

fn the_port_of_an_env_file_is_never_passed_on(world: &World) {
    let other = world.serve("other -- fixture listener");
    world.write(".env", format!("PORT={}\n", other.port));
    let (web, admin) = (API.replace("api", "web"), API.replace("api", "admin"));
    for (services, meant) in [
        (format!("{web}{API}port = {}", other.port), Some("api")),
        (format!("{DB}{API}"), Some("api")),
        (format!("{API}{web}"), Some("web")),
        (format!("{API}{admin}"), None),
        (format!("{API}[services.cache]\ncommand = 'exec fixture listener # redis-server'"), Some("api")),
    ] {
        world.write("tenure.toml", format!("env_file = '.env'\n{services}"));
        world.run("tenure up").exits(0);
        let expected = meant.map_or("none".into(), |name| port(world, name).to_string());
        for verb in ["tenure with api --", "eval \"$(tenure env)\";"] {
            let ran = world.sh(format!("{verb} sh -c 'echo ${{PORT-none}}'")).without_env("PORT").run();
            ran.exits(0).prints(&format!("{expected}\n"));
            assert_eq!(ran.stderr.contains("PORT is left out"), meant.is_none(), "{}", ran.stderr);
        }
        let told = world.run("tenure with api -- true").exits(0).stderr.contains("PORT is that of web");
        assert_eq!(told, meant == Some("web"));
        world.run("tenure down").exits(0);
    }
    world.run("tenure stop other").exits(0);
}

fn a_secret_of_an_env_file_can_be_joined_with_a_port(world: &World) {
    let top = "env_file = '.env'\nenv.DB = '${SECRET}@{db.port} ${HOME} ${PORT} ${OWN}'\n";
    world.write("tenure.toml", format!("{top}{DB}{API}reloads = true\nenv_file = 'own.env'\nenv.A = '${{SECRET}}'"));
    world.write("own.env", "OWN=1\nSECRET=own\n");
    for secret in ["a${SECRET}{db.port}", "changed"] {
        world.write(".env", format!("SECRET='{secret}'\nPORT=1\n"));
        world.run("tenure up").exits(0);
        let expected = format!("{secret}@{} ${{HOME}} ${{PORT}} ${{OWN}}", port(world, "db"));
        assert_includes(&variables_of(world, "api"), json!({"DB": expected, "A": "${SECRET}"}));
        world.run("tenure with api -- printenv DB").exits(0).prints(&format!("{expected}\n"));
    }
    down(world);
}

fn a_mistake_in_a_plain_file_does_not_stop_a_run_against_a_live_service(world: &World) {
    let broken = format!("{API}[services.other]\ncomand = 1\n");
    world.write("tenure.toml", API);
    world.run("tenure up").exits(0);
    world.write("tenure.toml", &broken);
    world.run("tenure with api -- echo ran").exits(0).prints("ran\n").mentions("cannot tell whether api is fresh");
    assert_includes(&world.last_record(), json!({"attribution": [{"verdict": "accepted", "fresh": null}]}));
    world.run("tenure with api --fresh -- echo ran").exits(125).prints("");
    for key in ["scope = 'worktree'", "env.A = 1", "env_file = '.env'"] {
        world.write("tenure.toml", format!("{key}\n{broken}"));
        world.run("tenure with api -- echo ran").exits(125).prints("");
    }
    down(world);

    world.write("tenure.toml", format!("env.A = 1\n{API}"));
    world.run("tenure up").exits(0);
    world.write("tenure.toml", &broken);
    world.run("tenure with api -- echo ran").exits(125).prints("");
    down(world);
}

fn what_a_service_needs_is_bound_in_spite_of_a_mistake(world: &World) {
    let file = format!("{DB}{API}needs = ['db']\n");
    world.write("tenure.toml", &file);
    world.run("tenure up").exits(0);
    world.write("tenure.toml", format!("{file}redy = 'tcp'"));
    world.run("tenure with api -- tenure stop db").exits(1);
    assert_includes(&world.last_record(), json!({"attribution": [{}, {"name": "db", "verdict": "rejected"}]}));
    down(world);
}

fn a_misspelt_main_is_no_missing_file(world: &World) {
    world.write("tenure.toml", "env_file = { path = '{mian}/.env', required = false }");
    world.run("tenure env").exits(125).mentions("only {main} is filled in");
    world.sh("mkdir '{mian}' && echo A=1 > '{mian}/.env' && tenure env").run().exits(0).prints("export A=1\n");
}

fn a_service_in_the_foreground_gets_the_variables_of_its_entry(world: &World) {
    let top = "scope = 'worktree'\nenv.DB = '{db.url}'\n";
    world.write("tenure.toml", format!("{top}{DB}{API}env.OWN = '{{port}} {{api.port}}'"));
    world.run("tenure up db").exits(0);
    let call = world.command("tenure serve api --foreground -- fixture reveal").start();
    eventually("it is ready", || world.live().iter().any(|it| it["name"] == "api" && it["lease"]["url"].is_string()));
    let (own, url) = (port(world, "api"), format!("postgres://127.0.0.1:{}/shop", port(world, "db")));
    assert_includes(&variables_of(world, "api"), json!({"DB": url, "OWN": format!("{own} {own}")}));
    world.run("tenure stop api").exits(0);
    call.finish().mentions("api gets the variables that");

    world.run("tenure serve api -- fixture reveal").exits(0);
    assert!(variables_of(world, "api")["DB"].is_null());
    down(world);
}
