use super::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        a_procfile_runs_as_under_foreman,
        the_first_of_three_files_counts,
        next_is_given_out_at_localhost,
        the_verbs_find_the_stack_from_a_subfolder,
        a_stack_below_the_root_is_found_by_name,
        outside_git_a_subfolder_has_the_same_stack,
        an_edit_of_the_procfile_is_applied,
        an_edit_of_a_script_is_applied,
        a_script_that_calls_up_is_refused,
        the_advice_for_a_procfile_begins_with_init,
        python_does_not_buffer_its_output,
        down_needs_no_readable_procfile,
        a_release_runs_first_and_must_succeed,
        a_worker_that_cannot_start_fails_up,
        only_up_starts_a_procfile,
        the_only_service_is_restarted_after_a_crash,
        an_agent_uses_the_stack_of_its_person,
        a_mistake_names_its_line_and_starts_nothing,
        the_search_ends_at_the_worktree,
    ]);
}

fn a_procfile_runs_as_under_foreman(world: &World) {
    let port = spare_port();
    project(world, &[("Procfile", PROCFILE), (".env", &format!("GREETING='hello there'\nPORT={port}\n"))]);
    world.run("tenure up").exits(0).mentions("running Procfile");
    let (own, web) = reveal(world, "web");
    assert_includes(&web, json!({"arguments": [own], "env": {"GREETING": "hello there", "PORT": own}}));
    assert_eq!(own, port.to_string());
    assert_eq!(names(world), ["web", "worker"]);
    assert!(!world.path("tenure.toml").exists());

    let id = service(world, "web")["id"].clone();
    world.run("tenure up").exits(0).mentions("web is already running");
    assert_eq!(service(world, "web")["id"], id);
    down(world, ".");
}

fn the_first_of_three_files_counts(world: &World) {
    let package = r#"{"scripts": {"dev": "vite"}}"#;
    let procfiles = [("Procfile.dev", "one: sleep $FOREVER"), ("Procfile", "two: sleep $FOREVER")];
    project(world, &[procfiles[0], procfiles[1], ("package.json", package), ("pnpm-lock.yaml", "")]);
    for (file, name) in [("Procfile.dev", "one"), ("Procfile", "two")] {
        run_in(world, ".", "tenure up").exits(0).mentions(&format!("running {file};"));
        assert_eq!(names(world), [name]);
        down(world, ".");
        world.run(format!("rm {file}")).exits(0);
    }
    run_in(world, ".", "tenure up").exits(0).mentions("the dev script of package.json");
    let (port, dev) = reveal(world, "dev");
    assert_eq!(dev["arguments"], json!(["pnpm", "run", "dev", "--port", port]));
    down(world, ".");

    world.write("package.json", "{}");
    world.run("tenure up").exits(125).mentions("tenure init");
}

fn next_is_given_out_at_localhost(world: &World) {
    project(world, &[("package.json", r#"{"scripts": {"dev": "next dev"}}"#)]);
    for line in ["tenure up", "tenure init && tenure up"] {
        let up = run_in(world, ".", line);
        let url = format!("http://localhost:{}", reveal(world, "dev").0);
        assert!(up.exits(0).stdout.contains(&url) && !up.stdout.contains("127.0.0.1"), "{}", up.stdout);
        world.run("tenure url dev").exits(0).prints(&format!("{url}\n"));
        down(world, ".");
    }
}

/// Uses the stack of `PROCFILE` from a folder, and then stops it from there.
fn use_every_verb(world: &World, folder: &str) {
    let (id, (port, _)) = (service(world, "web")["id"].clone(), reveal(world, "web"));
    run_in(world, folder, "tenure up").exits(0).mentions("web is already running");
    assert!(run_in(world, folder, "tenure ps").exits(0).stdout.contains("worker"));
    for logs in ["tenure logs web", "tenure logs"] {
        assert!(run_in(world, folder, logs).exits(0).stdout.contains("ready"));
    }
    let with = run_in(world, folder, "tenure with web -- printenv TENURE_PORT_WEB");
    assert!(!with.exits(0).prints(&format!("{port}\n")).stderr.contains("the one that was started in"));
    run_in(world, folder, "tenure restart web").exits(0);
    assert_includes(&service(world, "web"), json!({"id": id, "lease": {"generation": 2}}));
    assert_eq!(names(world), ["web", "worker"]);
    down(world, folder);
}

fn the_verbs_find_the_stack_from_a_subfolder(world: &World) {
    project(world, &[("Procfile", PROCFILE), ("front/package.json", r#"{"scripts": {"dev": "vite"}}"#)]);
    run_in(world, "src/deep", "tenure up").exits(0);
    assert_eq!(reveal(world, "web").1["cwd"], json!(world.path("").canonicalize().unwrap()));
    use_every_verb(world, "front/src");
}

fn a_stack_below_the_root_is_found_by_name(world: &World) {
    project(world, &[("shop/Procfile", PROCFILE)]);
    run_in(world, "shop", "tenure up").exits(0);
    use_every_verb(world, "shop/src");
}

fn outside_git_a_subfolder_has_the_same_stack(world: &World) {
    world.write("Procfile", PROCFILE);
    world.run("tenure up").exits(0);
    use_every_verb(world, "src");
}

fn an_edit_of_the_procfile_is_applied(world: &World) {
    project(world, &[("Procfile", PROCFILE)]);
    world.run("tenure up").exits(0);
    let worker = service(world, "worker")["id"].clone();
    for (word, verb) in [("two", "up"), ("three", "restart web"), ("four", "with web -- true")] {
        world.write("Procfile", PROCFILE.replace("$PORT", word));
        run_in(world, "src", &format!("tenure {verb}")).exits(0);
        assert_eq!(reveal(world, "web").1["arguments"], json!([word]));
    }
    world.write("Procfile", format!("{PROCFILE}clock: sleep $FOREVER\n"));
    world.run("tenure up").exits(0);
    assert_eq!(names(world), ["clock", "web", "worker"]);
    assert_eq!(service(world, "worker")["id"], worker);

    world.write("Procfile", "other: true\n");
    down(world, ".");
}

fn an_edit_of_a_script_is_applied(world: &World) {
    let mut package = json!({"scripts": {"dev": "vite", "css:main": "sass", "test": "jest"}});
    project(world, &[("package.json", &package.to_string())]);
    run_in(world, ".", "tenure up").exits(0);
    for (script, text, verb, is_applied) in [
        ("dev", "vite --base /app/", "up", true),
        ("dev", "next dev", "with dev -- true", true),
        ("test", "vitest", "up", false),
        ("predev", "true", "up", true),
        ("dev", "npm run css:main && vite", "up", true),
        ("css:main", "sass --watch", "up", true),
    ] {
        let before = service(world, "dev")["id"].clone();
        package["scripts"][script] = json!(text);
        world.write("package.json", package.to_string());
        run_in(world, ".", &format!("tenure {verb}")).exits(0);
        assert_eq!(service(world, "dev")["id"] != before, is_applied, "{text}");
    }
    down(world, ".");
}

fn a_script_that_calls_up_is_refused(world: &World) {
    project(world, &[("package.json", r#"{"scripts": {"dev": "tenure up --follow", "site": "next dev"}}"#)]);
    for procfile in [None, Some("web: npm run dev"), Some("web: true && npx tenure up")] {
        if let Some(text) = procfile {
            world.write("Procfile", text);
        }
        for verb in ["up", "init"] {
            run_in(world, ".", &format!("tenure {verb}")).exits(125).mentions("calls `tenure up`");
        }
    }
    world.write("Procfile", "web: npm run site");
    run_in(world, ".", "tenure up").exits(0);
    down(world, ".");
}

fn the_advice_for_a_procfile_begins_with_init(world: &World) {
    project(world, &[("Procfile", PROCFILE), ("code", "old")]);
    world.run("tenure up").exits(0);
    world.write("code", "newer");
    world.run("tenure up").exits(0).mentions("or run `tenure init` and declare `sources`");
    down(world, ".");
}

fn python_does_not_buffer_its_output(world: &World) {
    project(world, &[("Procfile", "web: fixture reveal app.py\napi: fixture reveal $PORT\n")]);
    world.command("tenure up").without_env("PYTHONUNBUFFERED").run().exits(0);
    assert_eq!(
        ["web", "api"].map(|it| reveal(world, it).1["env"]["PYTHONUNBUFFERED"].take()),
        [json!("1"), json!(null)]
    );
    down(world, ".");
}

fn down_needs_no_readable_procfile(world: &World) {
    for damage in ["echo '<<<<<<< HEAD' >> Procfile", "rm Procfile"] {
        project(world, &[("Procfile", PROCFILE)]);
        world.run("tenure up").exits(0);
        world.sh(damage).run().exits(0);
        down(world, "src");
    }
}

fn a_release_runs_first_and_must_succeed(world: &World) {
    project(world, &[("Procfile", "web: fixture reveal $(cat released)\nrelease: cp migration released\n")]);
    world.run("tenure up").exits(1).mentions("release");
    assert_eq!(names(world), [""; 0]);

    world.write("migration", "done");
    world.run("tenure up").exits(0);
    assert_eq!(reveal(world, "web").1["arguments"], json!(["done"]));
    world.run("tenure up").exits(0).mentions("release is already done");
    down(world, ".");
}

fn a_worker_that_cannot_start_fails_up(world: &World) {
    // The server starts only once the worker has ended.
    let web = "web: until tenure history --json | grep -q worker; do :; done; exec fixture reveal";
    project(world, &[("Procfile", &format!("{web}\nworker: no-such-program\n"))]);
    let up = world.run("tenure up");
    assert!(!up.mentions("no-such-program").status.success());
    assert_eq!(names(world), [""; 0]);
}

fn only_up_starts_a_procfile(world: &World) {
    project(world, &[("Procfile", PROCFILE), (".env", "GREETING=hello\n")]);
    for line in ["tenure with web -- true", "tenure restart web", "tenure restart"] {
        world.run(line).exits(1);
    }
    assert_eq!(names(world), [""; 0]);

    // A service of `serve` has nothing to do with the line that has its name.
    world.run("tenure serve web -- fixture reveal").exits(0);
    let with = world.command("tenure with web --").sh("echo ${GREETING:-unset}").run();
    assert!(!with.exits(0).prints("unset\n").stderr.contains("tenure up"));
    world.run("tenure down").exits(0);
    world.run("tenure stop web").exits(0);

    // While the stack runs, `with` starts what is missing of it. After `down` it does not.
    world.run("tenure up worker").exits(0);
    world.command("tenure with web -- true").env("TENURE_SESSION", "job").run().exits(1);
    world.run("tenure with web -- true").exits(0);
    assert_eq!(names(world), ["web", "worker"]);
    down(world, ".");
    world.run("tenure with web -- true").exits(1).mentions("tenure up");
    assert_eq!(names(world), [""; 0]);

    world.write("Procfile", "not a Procfile");
    world.run("tenure run -- true").exits(0).is_quiet();
}

fn the_only_service_is_restarted_after_a_crash(world: &World) {
    project(world, &[("shop/Procfile", "worker: read line < crash; exit 7")]);
    run_in(world, "shop", "mkfifo crash && tenure up && echo > crash").exits(0);
    eventually("the worker has ended", || world.history().iter().any(|record| record["name"] == "worker"));
    run_in(world, "shop/src", "tenure restart worker").exits(0);
    assert_eq!(names(world), ["worker"]);
    down(world, "shop");
}

fn an_agent_uses_the_stack_of_its_person(world: &World) {
    project(world, &[("Procfile", PROCFILE)]);
    world.run("tenure up").exits(0);
    let agent = |line: &str| world.command(line).env("CLAUDE_CODE_SESSION_ID", "conversation").run();
    agent("tenure with web -- printenv TENURE_PORT_WEB").exits(0).prints(&format!("{}\n", reveal(world, "web").0));
    agent("tenure up").exits(0).mentions("web is already running");
    assert_eq!(names(world), ["web", "worker"]);
    down(world, ".");
}

fn a_mistake_names_its_line_and_starts_nothing(world: &World) {
    project(world, &[("package.json", "{\n\"scripts\": {\"dev\": \"vite\",}\n}")]);
    world.run("tenure up").exits(125).mentions("package.json:2: this is not valid JSON");
    world.write("Procfile", format!("{PROCFILE}\x1b[2J: x\n"));
    assert_printable(&world.run("tenure up").exits(125).mentions("Procfile:3: ").stderr);
    world.write("Procfile", PROCFILE);
    world.write(".env", "A=1\nB='open\n");
    world.run("tenure up").exits(125).mentions(".env:2");
    world.run("ln -s missing Procfile.dev").exits(0);
    world.run("tenure up").exits(125).mentions("Procfile.dev");
    assert!(world.history().is_empty() && world.live().is_empty());
}

fn the_search_ends_at_the_worktree(world: &World) {
    project(world, &[("Procfile", PROCFILE)]);
    world.run("tenure up").exits(0);
    run_in(world, "inner", "git init -q && tenure up").exits(125);
    run_in(world, "inner", "tenure down").exits(125);
    assert_eq!(names(world), ["web", "worker"]);
    down(world, ".");
}
