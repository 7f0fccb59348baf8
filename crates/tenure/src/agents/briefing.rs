//! What an agent is told of Tenure when its conversation starts.

use tenure_core::api;
use tenure_core::api::caller::Caller;
use tenure_core::api::config::Project;

const BRIEFING: &str = "\
Other agents and people use this machine. Tenure keeps your processes apart from theirs:
- Start a server with `tenure serve NAME -- COMMAND`, not with `&` or nohup. It gets a free port in $PORT (or write \
{port} in the command), and its URL is printed once it is ready. Then: `tenure logs|restart|stop NAME`.
- Test against it with `tenure with NAME -- COMMAND`. That sets $TENURE_URL_<NAME>, and fails if another server answered. \
Give `serve` the server's files with `--sources GLOB`, and `with` restarts it after an edit; or `--reloads` if it does that itself.
- Never kill by port or by name (fuser -k, lsof | kill, pkill, killall). `tenure port N` says whose a port is, and \
`tenure port N --release` frees it if it is yours.
- `tenure report` lists what failed and what still runs. It can't see a test's status behind `| tail`, `|| true` or \
`; echo`: run the test alone, or start the line with `set -o pipefail;`. Your services end with this conversation.";

const OF_SHARED_STACK: &str = "
- This worktree has one stack, that of `tenure up`, which you share with the user and which outlasts the conversation. \
Don't serve a second copy: `tenure ps` lists it, `tenure with NAME -- COMMAND` starts what is missing, and \
`tenure restart NAME` restarts a part. Leave it running.";

const OF_PRIVATE_PORTS: &str = "
- This worktree has a localhost of its own. So you may use any port, also the fixed ones in the project's files, and \
what listens there is this worktree's. The user can't open localhost: give them the URL that `tenure url --port N` prints.";

const OF_PRIVATE_SERVICES: &str = "
- What Tenure starts here has a localhost of its own, and your shell is outside it: a plain `curl localhost:3000` reaches \
somebody else. Run tests and clients with `tenure with NAME -- COMMAND` or `tenure run -- COMMAND`.";

pub(super) fn text(caller: &Caller) -> String {
    let has_shared_stack = matches!(Project::in_use(caller), Ok(Some(project)) if project.is_worktree_stack());
    let mut of_ports = "";
    if api::network::is_caller_inside(caller) {
        of_ports = OF_PRIVATE_PORTS;
    } else if api::network::is_default(caller) {
        of_ports = OF_PRIVATE_SERVICES;
    }
    [BRIEFING, of_ports, if has_shared_stack { OF_SHARED_STACK } else { "" }].concat()
}
