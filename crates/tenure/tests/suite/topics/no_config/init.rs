use super::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        init_writes_a_file_that_runs,
        init_overwrites_nothing,
        a_failed_write_leaves_no_file,
        with_nothing_to_run_it_writes_an_example,
        any_text_reaches_the_shell_as_it_was,
        each_package_of_a_workspace_is_a_service,
        a_compose_file_gives_what_the_commands_need,
        a_mistake_writes_nothing,
        a_server_that_reloads_has_its_package_as_a_source,
        a_database_gets_the_offered_port_and_a_fixed_one_is_named,
    ]);
}

fn init_writes_a_file_that_runs(world: &World) {
    project(world, &[("Procfile", PROCFILE), (".env", "GREETING=hello\n")]);
    let shown = run_in(world, "src", "tenure init --dry-run");
    assert!(shown.exits(0).stdout.contains("scope = \"worktree\"") && !world.path("tenure.toml").exists());
    let written = run_in(world, "src", "tenure init --json").exits(0).json();
    assert_includes(&written, json!({"written": true, "services": ["web", "worker"], "text": shown.stdout}));
    assert_eq!(world.read("tenure.toml"), shown.stdout);

    world.run("rm Procfile").exits(0);
    world.run("tenure up").exits(0);
    assert_eq!(reveal(world, "web").1["env"]["GREETING"], "hello");
    down(world, ".");
    // A new worktree has no `.env`.
    world.sh("rm .env && tenure up").run().exits(0);
    down(world, ".");
}

fn init_overwrites_nothing(world: &World) {
    project(world, &[("Procfile", PROCFILE), ("inner/Procfile", PROCFILE), ("tenure.toml", "mine")]);
    for folder in [".", "inner"] {
        run_in(world, folder, "tenure init").exits(1).mentions("exists already");
    }
    assert!(world.read("tenure.toml") == "mine" && !world.path("inner/tenure.toml").exists());

    world.run("ln -sf elsewhere tenure.toml").exits(0);
    world.run("tenure init").exits(1).mentions("exists already");
    assert!(world.path("tenure.toml").is_symlink() && !world.path("elsewhere").exists());
}

fn a_failed_write_leaves_no_file(world: &World) {
    // The limit also holds for stderr, which is a file here.
    world.sh("trap '' XFSZ; ulimit -f 0; tenure init 2> /dev/null").run().exits(125);
    assert!(!world.path("tenure.toml").exists());
}

fn with_nothing_to_run_it_writes_an_example(world: &World) {
    assert!(world.run("tenure init").exits(0).stdout.contains("nothing to run was found"));
    world.run("tenure up").exits(0).mentions("nothing to start");
}

fn any_text_reaches_the_shell_as_it_was(world: &World) {
    let words = ["{port}", "{web.url}{db.port}{web.x}", "\"\"\"\\n#", "\x1b[2J\x7f\té\u{202e}", "${port}"];
    let quoted: Vec<_> = words.iter().map(|word| format!("'{word}'")).collect();
    project(
        world,
        &[("Procfile", &format!("web: fixture reveal {} \"it's $PORT\"\na.b: sleep $FOREVER", quoted.join(" ")))],
    );
    for line in ["tenure up", "tenure init && tenure up"] {
        assert_printable(&world.sh(line).run().exits(0).stdout);
        let (port, web) = reveal(world, "web");
        assert_eq!(web["arguments"], json!([&words[..], &[&format!("it's {port}")]].concat()));
        assert_eq!(names(world), ["a.b", "web"]);
        down(world, ".");
    }
}

fn each_package_of_a_workspace_is_a_service(world: &World) {
    project(
        world,
        &[
            ("package.json", r#"{"scripts": {"dev": "turbo dev"}}"#),
            ("pnpm-workspace.yaml", "\u{feff}packages:\r\n  - 'apps/*'\r\n"),
            ("apps/my \"site\"/package.json", r#"{"scripts": {"dev": "astro dev"}}"#),
            ("apps/shop/package.json", r#"{"scripts": {"dev": "next dev --port 3000"}}"#),
            ("apps/types/package.json", "{}"),
        ],
    );
    run_in(world, ".", "tenure init && tenure up").exits(0);
    assert_eq!(names(world), ["my--site", "shop"]);
    for (name, folder) in [("my--site", "apps/my \"site\""), ("shop", "apps/shop")] {
        let (port, server) = reveal(world, name);
        let cwd = world.path(folder).canonicalize().unwrap();
        assert_includes(&server, json!({"cwd": cwd, "arguments": ["pnpm", "run", "dev", "--port", port]}));
    }
    down(world, ".");
}

fn a_compose_file_gives_what_the_commands_need(world: &World) {
    let compose = "services:\n  db:\n    image: postgres:16\n    ports: ['5432:5432']\n  app:\n    build: .\n";
    project(world, &[("Procfile", PROCFILE), ("docker-compose.yml", compose)]);
    assert!(world.run("tenure init").exits(0).stdout.contains("app is left out"));
    let written = world.read("tenure.toml");
    assert!(written.contains("compose = \"db\"") && written.matches("needs = [\"db\"]").count() == 2, "{written}");
    // This reads the whole file, and needs no Docker.
    world.run("tenure up wbe").exits(125).mentions("did you mean 'web'?");
}

fn a_mistake_writes_nothing(world: &World) {
    project(world, &[("Procfile", PROCFILE), ("compose.yaml", "services:\n  db:\n    image: a: b\n")]);
    world.run("tenure init").exits(125).mentions("compose.yaml:3: ");
    world.run("rm compose.yaml").exits(0);
    for flag in ["--undo", "--user"] {
        world.run(format!("tenure init {flag}")).exits(125).mentions("CLIENT");
    }
    assert!(!world.path("tenure.toml").exists());
}

fn a_server_that_reloads_has_its_package_as_a_source(world: &World) {
    let package = r#"{"scripts": {"dev": "vite"}}"#;
    project(world, &[("Procfile", "web: cd site && npm run dev"), ("site/package.json", package)]);
    run_in(world, ".", "tenure init && tenure up").exits(0);
    assert!(world.read("tenure.toml").contains("sources = [\"site/package.json\"]"));
    world.write("site/package.json", package.replace("vite", "vite --base /app/"));
    run_in(world, ".", "tenure up").exits(0);
    assert_eq!(service(world, "web")["lease"]["generation"], 2);
    down(world, ".");
}

fn a_database_gets_the_offered_port_and_a_fixed_one_is_named(world: &World) {
    let procfile = "cache: redis-server --port 23998\ndb: postgres -p 5433\nmail: mailer --port 1025\n";
    project(world, &[("Procfile", procfile)]);
    let said = world.run("tenure init").exits(0).stdout.clone();
    assert!(said.contains("mail keeps a fixed port") && said.matches("keeps a fixed").count() == 1, "{said}");
    let written = world.read("tenure.toml");
    for text in ["redis-server --port {port}", "redis://127.0.0.1:{port}", "postgres -p {port}", "postgres://"] {
        assert!(written.contains(text), "{written}");
    }
}
