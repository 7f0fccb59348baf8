//! Races two commands in async code. The loser's whole tree is killed when its handle is dropped.
//!
//!     cargo run --example race

use tenure::Workload;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), tenure::Error> {
    let mut slow = Workload::new("sh").args(["-c", "setsid sleep 600 & sleep 600"]).name("slow").spawn()?;
    let mut quick = Workload::new("sleep").arg("0.2").name("quick").spawn()?;

    let winner = tokio::select! {
        record = slow.wait_async() => record?,
        record = quick.wait_async() => record?,
    };
    println!("{:?} finished first: {}", winner.name.as_ref().map(|name| name.as_str()), winner.outcome);
    Ok(())
}
