use std::process::ExitCode;

#[cfg(target_os = "linux")]
fn main() -> ExitCode {
    tenure_bench::main()
}

#[cfg(not(target_os = "linux"))]
fn main() -> ExitCode {
    eprintln!("tenure-bench: its peers and its measures are Linux's, so it runs there only");
    ExitCode::from(2)
}
