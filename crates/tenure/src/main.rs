fn main() -> std::process::ExitCode {
    tenure::__main().into()
}
