use proptest::prelude::*;
use tempfile::TempDir;

use super::*;
use crate::model::names::Name;

/// The service for a `dev` script.
fn dev(manager: &str, script: &str) -> Entry {
    let scripts = |folder: &str, name: &str| match (folder, name) {
        (".", "dev") => Some(script.to_owned()),
        (".", "inner") | ("./site", "dev") => Some("vite".into()),
        _ => None,
    };
    package::dev_entry("dev".parse().unwrap(), manager, &scripts, Kind::Server).0
}

fn command(entry: &Entry) -> &str {
    match &entry.runs {
        Runs::Command(line) | Runs::Compose(line) => line,
    }
}

fn procfile(text: impl AsRef<[u8]>, ports: Ports) -> Result<Vec<Entry>> {
    let source = Source::decode(Path::new("Procfile"), text.as_ref())?;
    Ok(procfile::entries(&procfile::parse(&source)?, &|_, _| None, ports, None))
}

fn folder_with(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, text) in [(".git", "")].iter().chain(files) {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}

#[test]
fn a_dev_script_gets_the_port_only_where_an_added_flag_reaches_the_server() {
    for (script, added) in [
        ("vite", " -- --port {port}"),
        ("tsc -b && cross-env A=1 vite dev --host", " -- --port {port}"),
        ("next dev --turbopack -p 3001", " -- --port {port}"),
        ("astro dev", " -- --port {port}"),
        ("npm run inner", " -- -- --port {port}"),
        ("cd site && yarn dev", " -- --port {port}"),
        ("npm run dev --prefix site", " -- -- --port {port}"),
        ("pnpm -C site dev", " -- --port {port}"),
        ("python manage.py runserver", " -- {port}"),
        ("astro dev --port 4000", ""),
        ("vite --port $PORT", ""),
        ("vite | tee log", ""),
        ("vite & tsc -w", ""),
        ("vite # for now", ""),
        ("sh -c 'vite'", ""),
        ("node server.js", ""),
        ("npm run dev", ""),
    ] {
        assert_eq!(command(&dev("npm", script)), format!("npm run dev{added}"), "{script}");
    }
    assert_eq!(command(&dev("pnpm", "vite")), "pnpm run dev --port {port}");
    assert_eq!(dev("npm", "vite --port=3000").port, Some(3000));
}

#[test]
fn whatever_may_be_next_is_given_out_at_localhost() {
    for script in ["next", "next dev", "node server.js", "turbo dev", "concurrently 'next dev' 'tsc -w'", "./start"] {
        assert_eq!(dev("npm", script).url, Some("http://localhost:{port}"), "{script}");
    }
    assert_eq!(dev("npm", "next dev --experimental-https").url, Some("https://localhost:{port}"));
}

#[test]
fn a_script_that_only_builds_is_not_waited_for() {
    for script in ["tsc -w", "rimraf dist && tsup --watch", "vite build --watch"] {
        assert_eq!(dev("npm", script).kind, Kind::Worker, "{script}");
    }
    for script in ["tsc && node dist", "node dist & tsc -w", "tsup --watch --onSuccess 'node dist'"] {
        assert_eq!(dev("npm", script).kind, Kind::Server, "{script}");
    }
}

#[cfg(unix)]
#[test]
fn several_programs_are_not_given_one_port() {
    for script in ["turbo run dev", "pnpm -r --parallel dev", "npm run dev --workspaces", "concurrently a b"] {
        assert_eq!(command(&dev("npm", script)), "env -u PORT npm run dev", "{script}");
    }
}

#[test]
fn init_gives_each_framework_its_port_and_up_leaves_a_procfile_as_it_is() {
    for (line, expected, reloads) in [
        ("python manage.py runserver", "python manage.py runserver {port}", true),
        (
            "./manage.py runserver -v 2 --noreload 0.0.0.0:8000",
            "./manage.py runserver -v 2 --noreload 0.0.0.0:{port}",
            false,
        ),
        ("uv run python -m uvicorn a:b --reload", "uv run python -m uvicorn a:b --reload --port {port}", true),
        ("uvicorn a:b --port ${PORT:-8000}", "uvicorn a:b --port ${PORT:-8000}", false),
        ("env DEBUG=1 bin/rails server -p 3000", "env DEBUG=1 bin/rails server -p {port}", true),
        ("bundle exec rails s -e production", "bundle exec rails s -e production --port {port}", false),
        ("npx next start", "npx next start --port {port}", false),
        ("valkey-server my.conf", "valkey-server my.conf --port {port}", false),
        ("redis-server --port 0 --unixsocket s", "redis-server --port 0 --unixsocket s", false),
        ("postgres -D data", "postgres -D data -p {port}", false),
        ("postgres -D data -h ''", "postgres -D data -h ''", false),
        ("bin/vite dev", "bin/vite dev", false),
        ("echo vite", "echo vite", false),
    ] {
        let offered = &procfile(format!("app: {line}"), Ports::Offered).unwrap()[0];
        assert_eq!((command(offered), offered.reloads, offered.port), (expected, reloads, None));
        assert_eq!(command(&procfile(format!("app: {line}"), Ports::AsWritten).unwrap()[0]), line);
    }
}

#[test]
fn only_what_is_meant_to_listen_is_waited_for() {
    let text = "web: a\napi: b $PORT\nmail-worker: c $PORT\ncss: d $PORTAL\nrelease: e\ndb: postgres -D data\n";
    let summary = |entry: &Entry| (entry.kind, entry.needs.iter().map(Name::as_str).collect::<String>());
    let found: Vec<_> = procfile(text, Ports::AsWritten).unwrap().iter().map(summary).collect();
    let expected = [
        (Kind::Server, "release"),
        (Kind::Server, "release"),
        (Kind::Worker, "release"),
        (Kind::Worker, "release"),
        (Kind::Step, "db"),
        (Kind::Server, ""),
    ];
    assert_eq!(found, expected.map(|(kind, needs)| (kind, needs.to_owned())));
}

#[test]
fn a_procfile_as_people_save_it_reads_like_a_clean_one() {
    let clean = procfile("web: a: b\nworker: c\n", Ports::AsWritten).unwrap();
    let utf16: Vec<u8> = "\u{feff}web: a: b\r\nworker: c".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for text in [&b"\xef\xbb\xbfweb:a: b \r\n\r\n  # note\r\n\tworker :\tc"[..], b"web: a: b\rworker: c\r", &utf16] {
        assert_eq!(procfile(text, Ports::AsWritten).unwrap(), clean);
    }
}

#[test]
fn a_mistake_in_a_procfile_names_its_line() {
    let many: String = (0..200).map(|number| format!("p{number}: a\n")).collect();
    for (text, start) in [
        ("web: a\nworker b\n", "Procfile:2: write NAME"),
        ("web: a\n\nweb: b\n", "Procfile:3: an earlier line"),
        ("web:\n  a\n", "Procfile:1: web: there is no command"),
        ("web: a \\\n  b\n", "Procfile:1: web: a command can't go on"),
        ("my web: a\n", "Procfile:1: 'my web' is not a valid name"),
        ("web: echo “a”\n", "Procfile:1: web: the line has curly"),
        ("# web: a\n", "Procfile:1: there is no process"),
        (&many, "Procfile:129: a file holds at most"),
    ] {
        let error = procfile(text, Ports::AsWritten).unwrap_err().to_string();
        assert!(error.starts_with(start), "{error}");
    }
}

#[test]
fn a_mistake_in_a_package_names_its_line() {
    for (text, start, end) in [
        ("{\n// note\n}", "p:2: ", "JSON has no comments"),
        ("```json\n{}\n```", "p:1: ", "remove it"),
        ("{\n\n“a”: 1}", "p:3: ", "straight ones"),
        ("[]", "p:1: ", "an object, in { }"),
    ] {
        let error = Package::parse(&Source::decode(Path::new("p"), text.as_bytes()).unwrap()).unwrap_err().to_string();
        assert!(error.starts_with(start) && error.ends_with(end), "{error}");
    }
}

#[test]
fn the_manager_is_the_declared_one_or_that_of_the_nearest_lock_file() {
    for (files, expected) in [
        (&[("a/package.json", "{}")][..], "npm"),
        (&[("a/package.json", "{}"), ("yarn.lock", ""), ("package-lock.json", "")], "yarn"),
        (&[("a/bun.lock", ""), ("pnpm-lock.yaml", "")], "bun"),
        (&[("package.json", r#"{"packageManager": "pnpm@9.0.0"}"#), ("yarn.lock", "")], "pnpm"),
        (&[("package.json", r#"{"packageManager": "rm -r@1"}"#)], "npm"),
    ] {
        assert_eq!(package::manager_of(&folder_with(files).path().join("a")), expected, "{files:?}");
    }
}

#[test]
fn a_workspace_gives_each_package_that_has_a_dev_script() {
    let vite = r#"{"scripts": {"dev": "vite"}}"#;
    let root = r#"{"workspaces": {"packages": ["apps/*", "./libs/**", "docs/", "gone/*", "!**/old"]}, "scripts": {"dev": "turbo dev"}}"#;
    let folder = folder_with(&[
        ("package.json", root),
        ("apps/web/package.json", vite),
        ("apps/web/nested/package.json", vite),
        ("apps/old/package.json", vite),
        ("apps/plain/package.json", "{}"),
        ("docs/package.json", r#"{"scripts": {"dev": "node x"}, "dependencies": {"express": "5"}}"#),
        ("libs/deep/web/package.json", r#"{"scripts": {"dev": "node x"}}"#),
        ("libs/node_modules/x/package.json", vite),
    ]);
    let outline = Outline::of_folder(folder.path(), Vec::new()).unwrap();
    let found: Vec<_> = outline.entries.iter().map(|it| (it.name.as_str(), it.cwd.as_deref(), it.kind)).collect();
    let expected = [
        ("web", Some("apps/web"), Kind::Server),
        ("docs", Some("docs"), Kind::Server),
        ("libs-deep-web", Some("libs/deep/web"), Kind::Worker),
    ];
    assert_eq!(found, expected);
}

#[test]
fn the_scripts_behind_a_runner_are_part_of_the_text() {
    let package = r#"{"scripts": {"dev": "concurrently npm:a 'pnpm:b:*'", "a": "one", "b:c": "two", "d": "three"}}"#;
    let folder = folder_with(&[("package.json", package)]);
    let (entry, _) = dev_entry(&Outline::default(), folder.path(), "dev", Kind::Server);
    let text = scripts::text_of(&scripts::called_by(&entry, folder.path()));
    assert_eq!(["one", "two", "three"].map(|it| text.contains(it)), [true, true, false]);
}

proptest! {
    #![proptest_config(tenure_sys::testing::seeded(512))]

    #[test]
    fn any_text_gives_a_config_that_parses(
        line in r#"(\{|\}|port|web\.url|web\.x|\$|'|"|\\|#| |vite|3000|--port|\x1b|\x7f|\t|é|\u{202e}|&){1,12}"#,
        name in "\\PC{0,70}",
    ) {
        let Ok(entries) = procfile(format!("web: {line}\nrelease: {line}"), Ports::Offered) else { return Ok(()) };
        let mut outline = Outline { entries, notes: vec![format!("{line}\n{name}")], reads_env_file: true };
        let extra = Entry::new(outline.free_name(&name), Runs::Command("x".into()), Kind::Worker);
        outline.entries.push(Entry { cwd: Some(format!("{line}\n")), ..extra });
        let (_, text) = outline.to_config(Path::new(".")).unwrap();
        prop_assert!(text.lines().all(|line| crate::model::text::printable(line) == line));
    }
}
