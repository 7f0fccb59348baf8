use std::process::ExitCode;

#[cfg(target_os = "linux")]
fn main() -> ExitCode {
    tenure_conform::main()
}

#[cfg(not(target_os = "linux"))]
fn main() -> ExitCode {
    eprintln!("tenure-conform: the observer reads /proc, so it runs on Linux only");
    ExitCode::from(125)
}
