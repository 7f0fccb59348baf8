//! Finding the owner of a port on a busy machine.

use std::net::TcpListener;

use rustix::process::{Pid, Signal, kill_process_group};

use crate::Result;
use crate::measure::{Report, Target, race};
use crate::rig::{Rig, installed, start_until_ready};

pub fn run(rig: &Rig, report: &mut Report) -> Result {
    let mut crowd = start_until_ready(&mut rig.fixture("sleepers 1000 together")?)?;
    let measured = measure(rig, report);
    kill_process_group(Pid::from_child(&crowd), Signal::KILL)?;
    crowd.wait()?;
    measured
}

fn measure(rig: &Rig, report: &mut Report) -> Result {
    let leased = rig.json("serve web --json -- FIXTURE listen 0")?["lease"]["port"].to_string();
    let stranger = TcpListener::bind("127.0.0.1:0")?;
    for (whose, port) in [("a service's", leased), ("an unmanaged", stranger.local_addr()?.port().to_string())] {
        for (peer, words, target) in [
            ("ss", "-ltnp".into(), Target::AtLeast(30.0)),
            ("lsof", format!("-nP -iTCP:{port} -sTCP:LISTEN"), Target::None),
        ] {
            let what = format!("{peer} / port, for {whose} port");
            let Some(program) = installed(peer) else {
                report.skipped(&what, "not installed");
                continue;
            };
            let times = race(40, &mut [rig.command(program, &words), rig.tenure(&format!("port {port}"))])?;
            report.ratio(&what, times[0], times[1], target);
        }
    }
    Ok(())
}
