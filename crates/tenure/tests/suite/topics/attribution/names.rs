//! The host names of a worktree's stack, and the proxy's port and front page.

use std::collections::HashSet;
use std::fs::{self, File};
use std::net::TcpStream;
use std::time::{Duration, SystemTime};

use super::{Proxy, forger, listener_of, log_of};
use crate::support::http::{get, port_of};
use crate::support::{
    COMMIT, Finished, Launch, Need, Signal, Suite, User, World, eventually, forever, json, millis, seconds, spare_port,
    tests,
};

pub fn register(suite: &mut Suite) {
    let in_git = tests![
        each_worktree_is_one_site,
        a_worktree_that_is_made_again_has_its_name,
        the_proxy_outlives_the_worktree_that_started_it,
        two_files_in_one_worktree_share_its_site,
        the_front_page_is_grouped_by_worktree,
    ];
    suite.add(in_git.needs(Need::Program("git")).by(User::Ordinary));
    suite.add(tests![
        rivals_at_once_get_a_name_each_and_keep_it,
        a_name_is_freed_only_when_its_folder_is_long_gone,
        a_damaged_claim_passes_to_nobody,
        names_that_read_alike_stay_apart,
        a_folder_cannot_take_the_name_of_a_route,
        without_the_scope_key_nothing_changes,
        with_starts_the_proxy_for_a_new_stack,
        a_step_is_told_the_name_before_the_service_runs,
        the_user_can_set_the_port,
        up_works_without_the_proxy,
        the_proxy_waits_for_a_long_step,
    ]);
    suite.add(tests![a_database_gets_no_link_and_no_request].needs(Need::Linux).needs(Need::Program("bash")));
    suite.add(tests![the_released_proxy_is_replaced_and_its_urls_go_on].needs(Need::Released));
}

const SCOPE: &str = "scope = \"worktree\"\n";
const WEEKS: Duration = Duration::from_secs(14 * 86_400);

/// A folder with a `tenure.toml`. Its stack is stopped when this is dropped.
struct Stack<'a> {
    world: &'a World,
    folder: String,
}

/// A service that answers with `answer`.
fn service(name: &str, answer: &str) -> String {
    format!("[services.\"{name}\"]\ncommand = \"fixture site name={answer}\"\n")
}

impl<'a> Stack<'a> {
    #[track_caller]
    fn new(world: &'a World, folder: &str, config: &str) -> Self {
        world.command("mkdir -p").arg(folder).run().exits(0);
        world.write(&format!("{folder}/tenure.toml"), config);
        Self { world, folder: folder.into() }
    }

    /// A worktree's stack with the one service `web`.
    #[track_caller]
    fn of_web(world: &'a World, folder: &str, answer: &str) -> Self {
        Self::new(world, folder, &format!("{SCOPE}{}", service("web", answer)))
    }

    fn command(&self, script: &str) -> Launch<'a> {
        let launch = self.world.sh(format!("cd \"$FOLDER\" && {script}")).env("FOLDER", &self.folder);
        launch.env("TENURE_PROXY_IDLE", seconds(forever()))
    }

    #[track_caller]
    fn run(&self, script: &str) -> Finished {
        self.command(script).run()
    }

    /// The first URL that `up` prints for `web`.
    #[track_caller]
    fn up(&self) -> String {
        printed(self.run("tenure up").exits(0), "web")
    }

    #[track_caller]
    fn url(&self, words: &str) -> String {
        self.run(&format!("tenure url {words}")).exits(0).stdout.trim().into()
    }
}

impl Drop for Stack<'_> {
    fn drop(&mut self) {
        let _ = self.run("tenure down");
    }
}

#[track_caller]
fn printed(up: &Finished, name: &str) -> String {
    let line = up.stdout.lines().find_map(|line| line.strip_prefix(&format!("{name} ")));
    line.and_then(|urls| urls.split_whitespace().next()).expect("a URL").into()
}

/// What comes before `.localhost`.
#[track_caller]
fn host(url: &str) -> &str {
    url.trim_start_matches("http://").split_once(".localhost:").unwrap_or_else(|| panic!("{url}")).0
}

#[track_caller]
fn front_page(url: &str) -> String {
    get(&format!("http://localhost:{}", port_of(url)), "/").has(200, "Services").body.clone()
}

/// A repository in the folder `shop`, with a linked worktree at `shop/.claude/worktrees/fix-ui`.
#[track_caller]
fn make_repository(world: &World) {
    let add = "git worktree add -q -b 'fix/<ui>' .claude/worktrees/fix-ui";
    world.sh(format!("git init -q -b trunk shop && cd shop && {COMMIT} --allow-empty && {add}")).run().exits(0);
}

const LINKED: &str = "shop/.claude/worktrees/fix-ui";

fn each_worktree_is_one_site(world: &World) {
    let _proxy = Proxy(world);
    make_repository(world);
    let config =
        |of: &str| [SCOPE, &service("web", &format!("{of}-web")), &service("api", &format!("{of}-api"))].concat();
    let stacks = [("shop", "shop"), (LINKED, "shop-fix-ui")]
        .map(|(folder, site)| (Stack::new(world, folder, &config(site)), site));
    let mut urls = Vec::new();
    for (stack, site) in &stacks {
        let up = stack.run("tenure up");
        for name in ["web", "api"] {
            let url = printed(up.exits(0), name);
            assert_eq!(host(&url), format!("{name}.{site}"));
            assert_eq!(stack.url(&format!("{name} --stable")), url);
            assert!(up.stdout.contains(&stack.url(name)), "the direct URL is printed too");
            urls.push((url, format!("{site}-{name}")));
        }
    }
    for (url, answer) in &urls {
        get(url, "/").has(200, answer);
        let subdomain = url.replace("http://", "http://Eu.tenant.");
        get(&subdomain, "/").has(200, answer);
        get(&subdomain, "/head").has(200, subdomain.trim_start_matches("http://"));
    }
    let (web, (main, _)) = (&urls[0].0, &stacks[0]);
    get(&web.replace("web.shop", "db.shop"), "/").has(404, "No service");
    get(&web.replace("web.shop", "web.other"), "/").has(421, "not that host");

    let pinned = main.url("web --pinned");
    assert!(!host(&pinned).contains('.'), "{pinned} shares a site");
    main.run("tenure restart web").exits(0);
    get(&pinned, "/").has(410, &format!("href=\"{web}\""));
    main.run(&format!("tenure probe web --url {web}")).exits(0);
    main.run(&format!("tenure probe web --url {}", urls[2].0)).exits(1);

    // The other worktree's service of that name does not stand in.
    main.run("tenure down").exits(0);
    get(web, "/").has(503, "tenure up");
    world.stop_proxy();
    assert_eq!(main.up(), *web);
    for (url, answer) in &urls {
        get(url, "/").has(200, answer);
    }
}

fn a_worktree_that_is_made_again_has_its_name(world: &World) {
    let _proxy = Proxy(world);
    make_repository(world);
    let url = Stack::of_web(world, LINKED, "first").up();
    // The old folder stays, so that the new one can't have its inode.
    let script = "git worktree move .claude/worktrees/fix-ui ../moved && git worktree add -q .claude/worktrees/fix-ui";
    world.sh(format!("cd shop && {script}")).run().exits(0);
    let (moved, again) = (Stack::of_web(world, "moved", "moved"), Stack::of_web(world, LINKED, "again"));
    assert_eq!(host(&moved.up()), "web.shop-moved");
    get(&url, "/").has(503, "not running");
    assert_eq!(again.up(), url);
    eventually("the name leads to the new folder", || get(&url, "/").body == "again");
}

fn the_proxy_outlives_the_worktree_that_started_it(world: &World) {
    let _proxy = Proxy(world);
    make_repository(world);
    let (linked, main) = (Stack::of_web(world, LINKED, "linked"), Stack::of_web(world, "shop", "main"));
    let (removed, url) = (linked.up(), main.up());
    main.run("git worktree remove --force .claude/worktrees/fix-ui").exits(0);
    // A request to the server as it is stopped could be answered in part.
    eventually("its server has ended", || world.live().iter().filter(|live| live["name"] == "web").count() == 1);
    eventually("its stack has ended", || get(&removed, "/").body.contains("not running"));
    let proxy = listener_of(world, &url);
    proxy.signal(Signal::KILL);
    proxy.wait_until_gone();
    eventually("it is back, unasked", || TcpStream::connect(("127.0.0.1", port_of(&url))).is_ok());
    get(&url, "/").has(200, "main");
}

fn two_files_in_one_worktree_share_its_site(world: &World) {
    let _proxy = Proxy(world);
    make_repository(world);
    let (store, admin) =
        (Stack::of_web(world, "shop/apps/store", "store"), Stack::of_web(world, "shop/apps/admin", "admin"));
    let urls = [store.up(), admin.up()];
    assert_eq!([host(&urls[0]), host(&urls[1])], ["web.shop", "web-admin.shop"]);
    get(&urls[0], "/").has(200, "store");
    get(&urls[1], "/").has(200, "admin");
    store.run("tenure down").exits(0);
    get(&urls[0], "/").has(503, "not running");
}

fn rivals_at_once_get_a_name_each_and_keep_it(world: &World) {
    let _proxy = Proxy(world);
    let folders = ["a/My Shop", "b/my.shop", "c/MY_SHOP", "d/my-shöp", "e/my-shop", "f/my-shop"];
    let stacks = folders.map(|folder| Stack::of_web(world, folder, &folder[..1]));
    let ups = stacks.each_ref().map(|stack| stack.command("tenure up").start());
    let urls = ups.map(|up| printed(up.finish().exits(0), "web"));
    assert_eq!(urls.iter().collect::<HashSet<_>>().len(), folders.len(), "{urls:?}");
    assert_eq!(urls.iter().filter(|url| host(url) == "web.my-shop").count(), 1, "{urls:?}");
    world.stop_proxy();
    for (stack, url) in stacks.iter().zip(&urls).rev() {
        assert_eq!(stack.up(), *url);
        assert_eq!(get(url, "/").body, stack.folder[..1]);
    }
}

fn a_name_is_freed_only_when_its_folder_is_long_gone(world: &World) {
    let _proxy = Proxy(world);
    let site_of = |folder: &str| {
        let stack = Stack::of_web(world, folder, "x");
        let url = stack.up();
        // A proxy frees names when it starts.
        world.stop_proxy();
        host(&url).to_owned()
    };
    let let_weeks_pass = || {
        for file in fs::read_dir(world.state().join("hosts")).unwrap() {
            File::open(file.unwrap().path()).unwrap().set_modified(SystemTime::now() - WEEKS).unwrap();
        }
    };
    assert_eq!(site_of("a/shop"), "web.shop");
    let_weeks_pass();
    site_of("other");
    let rival = site_of("b/shop");
    assert!(rival.starts_with("web.shop-"), "{rival} was taken from a folder that is still there");

    assert_eq!(site_of("a/shop"), "web.shop");
    fs::remove_dir_all(world.path("a")).unwrap();
    site_of("other");
    assert_ne!(site_of("c/shop"), "web.shop", "it was in use a moment ago");

    let_weeks_pass();
    site_of("other");
    assert_eq!(site_of("b/shop"), rival);
    assert_eq!(site_of("d/shop"), "web.shop");
}

fn a_damaged_claim_passes_to_nobody(world: &World) {
    let _proxy = Proxy(world);
    let (first, rival) = (Stack::of_web(world, "a/shop", "first"), Stack::of_web(world, "b/shop", "rival"));
    let url = first.up();
    fs::write(world.state().join("hosts/shop"), "").unwrap();
    assert!(host(&rival.up()).starts_with("web.shop-"));
    get(&url, "/").has(200, "first");
    get(&first.up(), "/").has(200, "first");
}

fn names_that_read_alike_stay_apart(world: &World) {
    let _proxy = Proxy(world);
    let names = ["api", "API", "my_api", "my-api", "my.api", &"n".repeat(64), &"n".repeat(63)];
    let services: String = names.iter().enumerate().map(|(number, name)| service(name, &number.to_string())).collect();
    let stack = Stack::new(world, &"長い名前 long ".repeat(10), &format!("{SCOPE}{services}"));
    let up = stack.run("tenure up");
    for (number, name) in names.iter().enumerate() {
        let url = printed(up.exits(0), name);
        assert!(host(&url).split('.').map(|label| label.len() <= 63).eq([true, true]), "{url}");
        assert_eq!(get(&url, "/").body, number.to_string());
    }
    // This is a subdomain of `api`, and not the service `my.api`.
    assert_eq!(get(&printed(&up, "api").replace("//", "//my."), "/").body, "0");
}

fn a_folder_cannot_take_the_name_of_a_route(world: &World) {
    let proxy = Proxy(world);
    super::serve(world, "a", "");
    for route in [proxy.url("pinned", "a"), proxy.url("stable", "a")] {
        let stack = Stack::of_web(world, host(&route), "stack");
        let url = stack.up();
        assert!(host(&url).starts_with(&format!("web.{}-", host(&route))), "{url} is the same site as {route}");
        get(&url, "/").has(200, "stack");
        get(&route, "/").has(200, "a-1");
    }
}

fn without_the_scope_key_nothing_changes(world: &World) {
    let _proxy = Proxy(world);
    let own = Stack::new(world, "own", &service("web", "own"));
    let up = own.run("tenure up");
    up.exits(0).prints(&format!("web  {}\n", own.url("web")));
    assert_eq!(world.live().len(), 1, "no proxy is started");
    assert!(host(&own.url("web --stable")).starts_with("web-own-"));

    // A job has a stack of its own, and so must not have the worktree's names.
    let shared = Stack::new(world, "shop", &format!("{SCOPE}[services.web]\ncommand = \"fixture site\"\n"));
    let url = shared.up();
    let job = shared.run("export TENURE_SESSION=job; tenure up >&2 && tenure url web --stable");
    assert!(host(&job.exits(0).stdout).starts_with("web-job-"));
    get(job.stdout.trim(), "/").has(200, "job-1");
    shared.run("tenure down").exits(0);
    get(&url, "/").has(503, "not running");
}

fn with_starts_the_proxy_for_a_new_stack(world: &World) {
    let _proxy = Proxy(world);
    let stack = Stack::of_web(world, "shop", "shop");
    let bookmark = stack.up();
    stack.run("tenure down").exits(0);
    world.stop_proxy();
    stack.run("CLAUDE_CODE_SESSION_ID=agent tenure with web -- true").exits(0);
    get(&bookmark, "/").has(200, "shop");
}

fn a_step_is_told_the_name_before_the_service_runs(world: &World) {
    let _proxy = Proxy(world);
    let step = "[services.note]\noneshot = true\ncommand = \"printf %s {web.stable_url} >noted\"\n";
    let stack = Stack::new(world, "shop", &[SCOPE, step, &service("web", "shop"), "needs = \"note\"\n"].concat());
    stack.run("CLAUDE_CODE_SESSION_ID=agent tenure up").exits(0);
    let url = world.read("shop/noted");
    assert_eq!((host(&url), &url), ("web.shop", &stack.up()));
    get(&url, "/").has(200, "shop");
}

fn the_user_can_set_the_port(world: &World) {
    let (_proxy, port, other) = (Proxy(world), spare_port(), spare_port());
    let stack = Stack::of_web(world, "shop", "shop");
    let configure = |value: &str| {
        let script = format!("mkdir -p ~/.config/tenure && echo 'proxy_port = {value}' >~/.config/tenure/config.toml");
        stack.run(&script).exits(0);
    };
    configure(&port.to_string());
    assert_eq!(stack.up(), format!("http://web.shop.localhost:{port}"));

    let ask_for = |value: &str| stack.run(&format!("TENURE_PROXY_PORT={value} tenure url web --stable"));
    let refusal = ask_for(&other.to_string());
    refusal.exits(1).mentions(&format!("running on port {port}, but TENURE_PROXY_PORT asks for {other}"));
    for bad in ["0", "65536", "http"] {
        ask_for(bad).exits(125).mentions("TENURE_PROXY_PORT: use a number");
    }
    world.stop_proxy();
    ask_for(&other.to_string()).exits(0).prints(&format!("http://web.shop.localhost:{other}\n"));
    get(&format!("http://web.shop.localhost:{other}"), "/").has(200, "shop");

    let project = Stack::new(world, "project", "proxy_port = 8080\n");
    project.run("tenure up").exits(125).mentions("proxy_port: unknown key");
    configure("0");
    stack.run("tenure url web --stable").exits(125).mentions("config.toml:1: proxy_port");
    configure(&other.to_string());
}

fn up_works_without_the_proxy(world: &World) {
    let (_proxy, port) = (Proxy(world), spare_port());
    let _stranger = forger(world, &format!("127.0.0.1:{port}"), &json!("x"));
    let stack = Stack::of_web(world, "shop", "shop");
    let up = stack.run(&format!("TENURE_PROXY_PORT={port} tenure up"));
    up.exits(0).mentions("only their direct URLs").mentions(&format!("can't have port {port}"));
    up.prints(&format!("web  {}\n", stack.url("web")));
    stack.run(&format!("TENURE_PROXY_PORT={port} tenure url web --stable")).exits(1).mentions("it is taken");
    assert_eq!((world.live().len(), log_of(world, "forger")), (1, String::new()));
}

fn the_proxy_waits_for_a_long_step(world: &World) {
    let (_proxy, idle) = (Proxy(world), millis(200));
    let step =
        "[services.build]\noneshot = true\ncommand = \"touch began; while [ ! -e done ]; do sleep 0.02; done\"\n";
    let stack = Stack::new(
        world,
        "shop",
        &format!("{SCOPE}{}{step}timeout = \"{}\"\n", service("web", "x"), seconds(forever())),
    );
    let first = stack.run(&format!("TENURE_PROXY_IDLE={} tenure up web", seconds(idle)));
    let proxy = listener_of(world, &printed(first.exits(0), "web"));
    let up = stack.command("tenure up build").start();
    eventually("the step runs", || world.path("shop/began").exists());
    stack.run("tenure stop web").exits(0);
    assert!(!proxy.ends_within(idle * 3), "it ended beside a step");
    world.write("shop/done", "");
    up.finish().exits(0);
    proxy.wait_until_gone();
}

fn a_database_gets_no_link_and_no_request(world: &World) {
    let _proxy = Proxy(world);
    let database = "[services.db]\ncommand = \"bash start\"\n";
    let other = format!("{}url = \"amqp://127.0.0.1:{{port}}\"\n", service("queue", "queue"));
    let stack = Stack::new(world, "shop", &[SCOPE, &service("web", "web"), database, &other].concat());
    world.write("shop/start", "ln -s \"$(command -v fixture)\" postgres && exec -a fixture ./postgres site name=db");
    let up = stack.run("tenure up");
    let page = front_page(&printed(up.exits(0), "web"));
    assert_eq!(up.stdout.matches(".localhost").count(), 1, "{}", up.stdout);
    assert_eq!(page.matches("href=").count(), 3, "{page}");
    for name in ["db", "queue"] {
        assert!(page.contains(&format!("127.0.0.1:{}", port_of(&printed(&up, name)))), "{page}");
        assert_eq!(world.read(&format!("shop/site.{name}.log")), "");
    }
    assert_eq!(world.read("shop/site.web.log"), "");
}

fn the_front_page_is_grouped_by_worktree(world: &World) {
    let _proxy = Proxy(world);
    make_repository(world);
    let (main, linked) = (Stack::of_web(world, "shop", "main"), Stack::of_web(world, LINKED, "linked"));
    let urls = [main.up(), linked.up()];
    let page = front_page(&urls[0]);
    let sections: Vec<_> = page.split("<section>").skip(1).collect();
    assert_eq!(sections.len(), 2, "{page}");
    for (section, (url, branch)) in sections.iter().zip(urls.iter().zip([">trunk<", ">fix/&lt;ui&gt;<"])) {
        assert!([branch, &format!("href=\"{url}\""), ">ready<"].iter().all(|it| section.contains(it)), "{section}");
    }

    get(&linked.url("web"), "/close");
    let page = front_page(&urls[0]);
    let closed = page.split("<section>").nth(2).unwrap();
    assert!(closed.contains(">not listening<") && !closed.contains("href="), "{closed}");
}

fn the_released_proxy_is_replaced_and_its_urls_go_on(world: &World) {
    let _proxy = Proxy(world);
    world.run("released serve web --session a -- fixture site").exits(0);
    let ask =
        |kind: &str| world.run(format!("released url web --{kind} --session a")).exits(0).stdout.trim().to_owned();
    let released = [ask("pinned"), ask("stable")];
    let stack = Stack::of_web(world, "shop", "shop");
    let url = stack.up();
    get(&url, "/").has(200, "shop");
    for url in &released {
        get(url, "/").has(200, "a-1");
    }
    assert_eq!([ask("pinned"), ask("stable")], released);
    get(&url, "/").has(200, "shop");
}
