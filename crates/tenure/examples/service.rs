//! Starts a web server, and runs a test that passes only if that very server answered it.
//!
//!     cargo run --example service
//!
//! The server ends with this program, even if that is killed.

use std::process::ExitCode;

use tenure::OwnedSession;

fn main() -> Result<ExitCode, tenure::Error> {
    let session = OwnedSession::start("example")?;
    let server = session.workload("python3").args(["-m", "http.server", "--bind", "127.0.0.1", "{port}"]);
    let web = server.service("web").ready("http:/").start()?;
    println!("serving at {}", web.url()?);

    let test = session.workload("sh").args(["-c", r#"curl --fail --silent --head "$TENURE_URL_WEB""#]);
    let (_, output) = test.with(&web).output()?;
    print!("{}", output.text());

    let report = session.finish()?;
    println!("verdict: {}", report.verdict);
    Ok(report.verdict.exit_code().into())
}
