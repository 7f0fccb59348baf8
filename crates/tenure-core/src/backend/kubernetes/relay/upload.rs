//! Brings this very program into a pod, through the shell of the user's image.

use std::fs::File;
use std::io::{self, Read};

use tenure_sys::startup;

use super::connect;
use crate::backend::container::own_program::OwnProgram;
use crate::backend::container::remote::connection::{Connection, wait};
use crate::backend::kubernetes::api::Api;
use crate::backend::kubernetes::describe::CONTAINER;
use crate::backend::kubernetes::websocket::PodStream;
use crate::model::teardown::Time;
use crate::model::text::{shell_line, shell_word};

const CHUNK: u64 = 256 * 1024;

struct Part {
    file: File,
    size: u64,
    target: String,
}

pub(super) struct Upload {
    parts: Vec<Part>,
    /// What runs this program once it is there.
    pub program: Vec<String>,
}

impl Upload {
    pub fn gather() -> io::Result<Self> {
        let OwnProgram { files: sources, command: program } = OwnProgram::at(startup::own_program());
        let mut parts = Vec::new();
        for (path, target) in sources {
            let file = File::open(path)?;
            parts.push(Part { size: file.metadata()?.len(), file, target });
        }
        Ok(Self { parts, program })
    }

    /// The shell answers each file with an empty line. `head` may read ahead, so the next file must wait for that.
    pub fn entrypoint(&self) -> Vec<String> {
        let mut steps = Vec::new();
        for Part { size, target, .. } in &self.parts {
            let target = shell_word(target);
            steps.push(format!("head -c {size} >{target} && chmod 555 {target} && echo"));
        }
        steps.push(format!("exec {}", shell_line(&self.program)));
        vec!["sh".into(), "-c".into(), steps.join(" && ")]
    }

    /// Once connected it can't be repeated: the shell's input ends with the first connection.
    pub fn send(&self, api: &Api, pod: &str, until: Time) -> io::Result<()> {
        let path = format!("{}/{pod}/attach?container={CONTAINER}&stdin=true&stdout=true&stderr=true", api.pods());
        let mut connection = connect::open(api, &path, until)?;
        for part in &self.parts {
            send_part(&mut connection, part, until)?;
        }
        Ok(())
    }
}

fn send_part(connection: &mut PodStream, part: &Part, until: Time) -> io::Result<()> {
    let (mut file, mut unsent, mut answer) = ((&part.file).take(part.size), Vec::new(), Vec::new());
    loop {
        if unsent.is_empty() {
            file.by_ref().take(CHUNK).read_to_end(&mut unsent)?;
        }
        let taken = connection.write(&unsent)?;
        unsent.drain(..taken);
        connection.read(&mut answer).map_err(|cause| connect::explain(connection, cause))?;
        if answer.contains(&b'\n') {
            return Ok(());
        }
        if taken == 0 {
            wait(connection, until)?;
        }
    }
}
