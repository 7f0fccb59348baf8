//! Limits in CPU time. libFuzzer's own go by the wall clock, which runs on while the process is starved or stopped.

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use tenure_sys::signal::Signal;
use tenure_sys::{process, procfs};

const TICK: Duration = Duration::from_millis(100);
const MAX_CPU_PER_INPUT: Duration = Duration::from_secs(20);
/// An input that blocks uses no CPU. Its wait is counted in ticks, since a process that is stopped has none.
const MAX_TICKS_PER_INPUT: u32 = 6000;

static INPUTS: AtomicU64 = AtomicU64::new(0);

pub fn note_next_input() {
    INPUTS.fetch_add(1, Ordering::Relaxed);
}

/// Ends the run once it has used `budget`, and fails it if one input takes too long.
pub fn start(budget: Duration) {
    thread::spawn(move || {
        let (mut input, mut input_began, mut ticks, mut is_ending) = (0, Duration::ZERO, 0, false);
        loop {
            thread::sleep(TICK);
            let (used, _) = procfs::consumption(process::own_pid()).expect("/proc shows this process");
            let current = INPUTS.load(Ordering::Relaxed);
            if current != input {
                (input, input_began, ticks) = (current, used, 0);
            }
            ticks += 1;
            // libFuzzer saves the current input after a panic in any thread.
            assert!(used - input_began < MAX_CPU_PER_INPUT, "one input has used too much CPU time");
            assert!(ticks < MAX_TICKS_PER_INPUT, "one input has blocked");
            // libFuzzer has its handler by the first input. It then prints its figures and exits between two inputs.
            if used >= budget && input > 0 && !is_ending {
                process::signal_child(process::own_pid(), Signal::USR1).expect("a process may signal itself");
                is_ending = true;
            }
        }
    });
}
