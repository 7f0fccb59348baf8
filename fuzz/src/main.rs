//! Runs the target that `FUZZ_TARGET` names. Its seeds and its files go under `FUZZ_FOLDER`.
#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

use tenure::fuzz::{Target, targets};

static CHOSEN: LazyLock<(Target, PathBuf)> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").expect("FUZZ_TARGET is set");
    let target = targets().into_iter().find(|target| target.name == name).expect("FUZZ_TARGET names a target");
    let folder = PathBuf::from(env::var_os("FUZZ_FOLDER").expect("FUZZ_FOLDER is set"));
    for (number, seed) in target.seeds.iter().enumerate() {
        fs::write(folder.join(format!("seeds/{number}")), seed).expect("the seeds' folder is writable");
    }
    (target, folder.join("state"))
});

libfuzzer_sys::fuzz_target!(init: LazyLock::force(&CHOSEN), |input: &[u8]| {
    let (target, folder) = &*CHOSEN;
    (target.check)(input, folder);
});
