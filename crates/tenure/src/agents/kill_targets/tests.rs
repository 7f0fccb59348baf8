use proptest::prelude::*;

use super::selection::{Text, named};
use super::*;

fn of_line(line: &str) -> Vec<KillTarget> {
    let variable = |name: &str| (name == "WEB_PORT").then(|| "3000".into());
    super::of_line(line, Start { folder: Some("/shop/web"), worktree: Some("/shop"), variable: &variable })
}

fn matching(pattern: &str, whole_line: bool) -> KillTarget {
    selection::matching(pattern, if whole_line { Text::CommandLine } else { Text::Name })
}

#[track_caller]
fn assert_targets(expected: &[KillTarget], lines: &[&str]) {
    let wrong: Vec<_> =
        lines.iter().map(|line| (line, of_line(line))).filter(|(_, targets)| targets != expected).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_port_is_followed_to_its_kill() {
    assert_targets(
        &[KillTarget::Port(3000)],
        &[
            "fuser -k 3000/tcp",
            "sudo -u web /usr/bin/fuser -KILL -kn tcp 3000",
            "npx -y kill-port@2 3000 && npm start",
            "kill -9 $(lsof -t -i:3000) 2>/dev/null || true",
            "kill \"`lsof -ti tcp:3000 -sTCP:LISTEN`\"",
            "lsof -ti :3000 | xargs -r kill -9",
            "lsof -ti :3000 | xargs -I {} sh -c 'kill {}'",
            "PORT=3000; pid=$(lsof -ti:$PORT); if [ -n \"$pid\" ]; then kill \"${pid}\"; fi",
            "for port in 3000; do for p in $(fuser $port/tcp); do kill $p; done; done",
            "ss -ltnp | grep ':3000 ' | grep -oP 'pid=\\K\\d+' | while read p; do kill $p; done",
            "while read p; do kill $p; done < <(lsof -ti:3000)",
            "netstat -tlnp | awk '/:3000/ {print $7}' | cut -d/ -f1 | xargs kill",
            "bash -lc \"cd web && (timeout 5 env A=1 fuser -k 3000/tcp &)\"",
            "bash <<'END'\nfuser -k 3000/tcp\nEND",
            "echo \"$(eval 'fu''ser -k' 3000/tcp; : kill)\"",
            "tenure run -- fuser -k 3000/tcp",
            "tenure run --private-ports --best-effort -- fuser -k 3000/tcp",
            "fuser -k ${WEB_PORT:-1}/tcp $WEB_PORT/tcp ${PORT:-3000}/tcp",
        ],
    );
}

#[test]
fn a_name_is_followed_to_its_kill() {
    assert_targets(
        &[matching("next dev", true)],
        &["pkill -9 -f 'next dev'", "p\\kill -STOP -u me --full next\\ dev", "kill $(pgrep -af \"next dev\")"],
    );
    let listed = Selection::of("next dev", Text::Listing).unless("grep");
    assert_targets(&[listed.into()], &["ps aux | grep 'next dev' | grep -v grep | awk '{print $2}' | xargs kill"]);
    assert_targets(&[named("node")], &["killall -s TERM node", "kill $(pidof node)", "kill $(ps -C node -o pid=)"]);
}

#[test]
fn a_target_that_cannot_be_told_is_not_taken_for_none() {
    assert_targets(&[KillTarget::AnyProcess], &["kill -9 -1", "pkill -u me", "pkill --euid me"]);
    assert_targets(
        &[KillTarget::Unreadable],
        &["pkill -f \"$APP\"", "fuser -k $PORT/tcp", ". ./env; fuser -k ${PORT:-3000}/tcp", "cd $X; pkill -f $PWD"],
    );
}

#[test]
fn the_folder_is_followed() {
    assert_targets(
        &[matching("/shop/api", true)],
        &[
            "cd ../api && pkill -f \"$PWD\"",
            "(cd /tmp); x=$(cd /; pwd); cd ..; pkill -f $(pwd)/api",
            "pkill -f $(git rev-parse --show-toplevel)/api",
        ],
    );
    assert_targets(&[KillTarget::PidFile("/shop/a.pid".into())], &["cd ..; kill $(cat a.pid)", "pkill -F ../a.pid"]);
    assert_targets(&[], &["x & echo $! >a.pid; kill $(cat $FOLDER/a.pid)"]);
}

#[test]
fn harmless_lines_aim_at_nothing() {
    assert_targets(
        &[],
        &[
            "echo 'pkill node; kill $(lsof -ti:3000)'",
            "git commit -m \"Don't pkill node\" # killall node",
            "cat > stop.sh <<'END'\npkill node\nEND",
            "grep -rn killall src | xargs echo",
            "lsof -ti:3000; fuser 3000/tcp; pgrep node; kill %1 $!",
            "lsof -ti:3000 | kill $job",
            "kill -0 $(pgrep node); pkill -0 node; kill -l; kill -1 $pid",
            "pkill -P $$ node; command -v pkill node; man killall",
            "docker kill web; tmux kill-session -t dev; tenure port 3000 --release",
            "pkill 'node",
        ],
    );
}

#[test]
fn a_line_past_the_limits_is_left_alone() {
    // A hook has the main thread's stack, which is four times a test's.
    std::thread::Builder::new().stack_size(8 << 20).spawn(try_the_limits).unwrap().join().unwrap();
}

fn try_the_limits() {
    let nested = |open: &str, close: &str, depth| format!("{}pkill node{}", open.repeat(depth), close.repeat(depth));
    assert_targets(&[matching("node", false)], &[&nested("echo $(", ")", 6), &nested("if ", "; then :; fi", 128)]);
    assert_targets(&[], &[&nested("echo $(", ")", 5000), &nested("eval ", "", 5000)]);
    assert_targets(&[], &[&format!("echo 'Stop-Process -Name node {}'", "(".repeat(20))]);
    assert_targets(&[], &[&format!("a=kill; {}", "a=$a$a; ".repeat(100))]);
    let (loops, ends) = (format!("for a in{}; do ", " $a".repeat(10)).repeat(12), "done; ".repeat(12));
    assert!(!of_line(&format!("a=node; {loops} pkill $a; {ends}")).is_empty());
    assert_targets(&[matching("node", false)], &["f() { f; f; f; f; f; f; }; f; pkill node"]);
    for (link, open, close) in [("a;", "", ""), ("a&&", "", ""), ("- ", "((", "))"), ("1?1:", "((", "))")] {
        let chain = |length| format!("pkill node\n{open}{}1{close}", link.repeat(length));
        assert_targets(&[matching("node", false)], &[&chain(if link == "a;" { 1000 } else { 20 })]);
        assert!(of_line(&chain(1024)).len() <= 1);
        assert_targets(&[], &[&chain(60_000)]);
    }
    let group = |lines| format!("pkill node\n{{ {}{} }}", "a;".repeat(1000), "a\n".repeat(lines));
    assert_targets(&[matching("node", false)], &[&group(2000)]);
    assert_targets(&[], &[&group(100_000)]);
}

proptest! {
    #![proptest_config(tenure_sys::testing::seeded(1024))]

    #[test]
    fn no_line_panics(line in r#"(kill|pkill|cmd /c taskkill /im|pwsh kill Stop-Process -Id|taskkill|tmux kill-server|pm2 kill|lsof|xargs|sh -c|-[sf1]| |:3|é|\$\(|\$\{|<<|[-;|&(){}'"`\\$=\n]){0,24}"#) {
        prop_assert!(of_line(&line).is_empty() || line.contains("kill"));
    }
}
