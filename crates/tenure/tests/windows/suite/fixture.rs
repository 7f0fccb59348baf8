//! The programs that tests run. They meet the test through files in their current folder.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::windows::ffi::OsStrExt;
use std::os::windows::process::CommandExt;
use std::process::{Child, Command, Stdio, exit};
use std::time::Duration;
use std::{env, fs, thread};

use windows_sys::Win32::System::Threading::{CREATE_BREAKAWAY_FROM_JOB, DETACHED_PROCESS};

use super::sys;
use super::world::{PATIENCE, Said, TENURE, http_get, put};

pub fn main(words: &[OsString]) -> ! {
    thread::spawn(|| {
        thread::sleep(3 * PATIENCE);
        exit(98)
    });
    let word = |place: usize| words.get(place).map_or("", |word| word.to_str().unwrap());
    match word(0) {
        "exit" => exit(word(1).parse::<u32>().unwrap().cast_signed()),
        "touch" => put(word(1), ""),
        "echo" => println!("{:?}", words[1..].iter().map(units).collect::<Vec<_>>()),
        "variable" => println!("{:?}", env::var_os(word(1)).as_ref().map(units)),
        "cat" => drop(io::copy(&mut io::stdin(), &mut io::stdout())),
        "wait" => wait(word(1)),
        "leader" => lead(word(1)),
        "child" => {
            sys::ignore_ctrl_c(true);
            wait_to_be_told("child");
            put("child.wrote", "");
        }
        "spawn" => drop(again(&words[1..]).spawn().unwrap()),
        "detached" => drop(again(&["child"]).creation_flags(DETACHED_PROCESS).spawn().unwrap()),
        "break-away" => {
            let made = again(&["child"]).creation_flags(CREATE_BREAKAWAY_FROM_JOB).spawn();
            // As Git Bash does where it may not.
            drop(made.or_else(|_| again(&["child"]).spawn()).unwrap());
            wait("leader")
        }
        "survivor" => {
            extern "system" fn note(_: u32) -> i32 {
                put("interrupted", "");
                1
            }
            sys::on_ctrl_c(note);
            wait("leader")
        }
        // As `cmd` does in a batch file, it survives Ctrl-C and reads its input for an answer.
        "batch" => {
            sys::ignore_ctrl_c(true);
            thread::spawn(|| exit(if io::copy(&mut io::stdin(), &mut io::sink()).is_ok() { 5 } else { 6 }));
            let listener = TcpListener::bind(format!("127.0.0.1:{}", env::var("PORT").unwrap())).unwrap();
            wait_to_be_told(&format!("batch-{}", env::var("TENURE_GENERATION").unwrap()));
            drop(listener);
        }
        "ctrl-c" => sys::press_ctrl_c(word(1).parse().unwrap()),
        "job-handles" => println!("{}", sys::job_handles()),
        "with-job-handle" => {
            let job = sys::Job::new(false);
            job.leak_to_children();
            Command::new(&words[1]).args(&words[2..]).status().unwrap();
        }
        "attempts" => {
            let attempt = env::var("TENURE_ATTEMPT").unwrap();
            drop(again(&["wait", &format!("left-{attempt}")]).spawn().unwrap());
            wait(&format!("attempt-{attempt}"))
        }
        "hog" => {
            let memory = std::hint::black_box(vec![1u8; 256 << 20]);
            wait_to_be_told("hog");
            drop(memory);
        }
        "crowd" => {
            let crowd: io::Result<Vec<Child>> = (0..4).map(|n| again(&["wait", &format!("one-{n}")]).spawn()).collect();
            if crowd.is_err() { exit(9) } else { wait("crowd") }
        }
        "server" => serve(word(1)),
        "get" => put("got", http_get(&env::var(word(1)).unwrap())),
        "remote" => obey(),
        "client" => {
            Said::by(Command::new(TENURE).args(["hook", "claude"]).stdin(Stdio::inherit())).exits(0);
            wait("client")
        }
        "host" => {
            let program = env::current_exe().unwrap();
            let _handle = tenure::Workload::new(program).args(["fixture", "leader", "orphan"]).spawn().unwrap();
            wait("host")
        }
        other => panic!("there is no fixture {other}"),
    }
    exit(0)
}

pub fn units(word: &OsString) -> Vec<u16> {
    word.encode_wide().collect()
}

fn again(words: &[impl AsRef<std::ffi::OsStr>]) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.arg("fixture").args(words);
    command
}

/// Says that it is ready, and returns what the test then tells it.
fn wait_to_be_told(name: &str) -> String {
    put(format!("{name}.pid"), std::process::id().to_string());
    loop {
        match fs::read_to_string(format!("{name}.go")) {
            Ok(told) => return told,
            Err(_) => thread::sleep(Duration::from_millis(20)),
        }
    }
}

fn wait(name: &str) -> ! {
    exit(wait_to_be_told(name).parse().unwrap())
}

/// Starts a child that writes a file when it is told to.
fn lead(how: &str) -> ! {
    let mut child = match how {
        // Its parent exits at once, and it has no console and no variables.
        "orphan" => {
            let root = env::var_os("SystemRoot").map(|root| ("SystemRoot", root));
            again(&["detached"]).env_clear().envs(root).spawn().unwrap()
        }
        _ => again(&["child"]).spawn().unwrap(),
    };
    if how != "child" {
        child.wait().unwrap();
    }
    wait("leader")
}

/// Answers each request with its PID. Without a port it takes `$PORT`.
fn serve(port: &str) {
    extern "system" fn farewell(_: u32) -> i32 {
        println!("farewell");
        exit(0)
    }
    sys::on_ctrl_c(farewell);
    let port = if port.is_empty() { env::var("PORT").unwrap() } else { port.into() };
    let listener = TcpListener::bind(format!("127.0.0.1:{port}")).unwrap();
    println!("listening on {}", listener.local_addr().unwrap().port());
    let answer = |stream: TcpStream| {
        BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
        let marker = env::var("TENURE_MARKER").unwrap_or_default();
        let body = std::process::id().to_string();
        let head = format!(
            "HTTP/1.1 200 OK\r\nTenure-Marker: {marker}\r\nConnection: close\r\nContent-Length: {}",
            body.len()
        );
        let _ = (&stream).write_all(format!("{head}\r\n\r\n{body}").as_bytes());
    };
    listener.incoming().flatten().for_each(|stream| drop(thread::spawn(move || answer(stream))));
}

/// Runs Tenure for the test, from wherever this process is, until its input ends. Tenure gets no
/// variable that says where that is.
fn obey() {
    println!("{}", std::process::id());
    for line in io::stdin().lines() {
        let words: Vec<String> = serde_json::from_str(&line.unwrap()).unwrap();
        if words[0] == "fixture" {
            let mut server = again(&words[1..]).stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap();
            let stdout = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
            let said = Said { status: server.id(), stdout, stderr: String::new() };
            thread::spawn(move || server.wait());
            println!("{}", serde_json::to_string(&said).unwrap());
            continue;
        }
        let mut tenure = Command::new(TENURE);
        tenure.args(words).env_remove("TENURE_WORKLOAD").env_remove("TENURE_SESSION").stdin(Stdio::null());
        println!("{}", serde_json::to_string(&Said::by(&mut tenure)).unwrap());
    }
}
