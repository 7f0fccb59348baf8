//! What the model is told about the tools.

use rmcp::model::{Tool, ToolAnnotations};
use serde_json::{Value, json};

pub(super) const INSTRUCTIONS: &str = "Other agents and people share this machine. Start anything that should keep \
    running with `serve`, never with `&` or nohup, and use the URL that it returns. If a port is busy, ask `port` \
    whose it is; never kill by port or process name. Check `report` before you say that work has passed.";

pub(super) fn tools() -> Vec<Tool> {
    let text = |description: &str| json!({"type": "string", "description": description});
    let port =
        |description: &str| json!({"type": "integer", "minimum": 1, "maximum": 65535, "description": description});
    let cwd = text("The folder to start in. Default: the one that this server was started in.");
    let place = text("A folder of the worktree that it belongs to. Default: the one that this server was started in.");
    let reads = || ToolAnnotations::new().read_only(true).open_world(false);
    let ends = || ToolAnnotations::new().read_only(false).destructive(true).idempotent(true).open_world(false);
    vec![
        tool(
            "run",
            "Run a shell command to its end, such as a test suite or a build. Everything that it started is ended \
             before this returns. Gives the end of its output, and its record: outcome, exit status and what had to \
             be cleaned up. For a server, use `serve`.",
            &["command"],
            json!({
                "command": text("A line for `sh -c`. Its stdin is empty."),
                "name": text("A name such as `unit-tests`. `report` judges the latest run of each name."),
                "cwd": cwd,
                "timeout": text("Such as `30s` or `1h`; `0` is none. Default: the project's, else 10m."),
            }),
        ),
        tool(
            "serve",
            "Start a server or watcher that keeps running after this call, until it is stopped, its time is up or the \
             session ends. Returns once it is ready, with its URL; if it fails, with the end of its log. Calling it \
             again with the same name and command returns the running service.",
            &["name", "command"],
            json!({
                "name": text("Its name in this session and worktree, such as `web`."),
                "command": text("A line for `sh -c`. It is offered a free port as $PORT and as {port}."),
                "cwd": cwd,
                "port": port("A port to offer it if that is free. Otherwise it gets another."),
                "ready": text("How to tell that it is ready: `tcp` (default), `http:/PATH`, `log:REGEX`, `cmd:LINE`, \
                               or `none` for a program that does not listen."),
                "ready_timeout": text("How long it may take to get ready. Default: 1m."),
                "ttl": text("How long it may run, such as `30m`, or `none`. Default: 8h."),
                "sources": {"type": "array", "items": {"type": "string"}, "description": "Globs of the files that it \
                    is made from, such as `src/**`. It is restarted when they have changed and it is next asked for."},
                "reloads": {"type": "boolean", "description": "It follows its own files, as Vite does."},
            }),
        ),
        tool(
            "logs",
            "Read the latest output of a service, running or ended.",
            &["name"],
            json!({
                "name": text("The service's name or id."),
                "tail": {"type": "integer", "minimum": 0, "description": "How many lines. Default: 100."},
                "cwd": place,
            }),
        )
        .with_annotations(reads()),
        tool(
            "port",
            "Say who listens on a TCP port: `mine`, `other` (another session), `unmanaged` or `unknown`. No listeners \
             means that it is free. If it is not yours, use another port.",
            &["port"],
            json!({
                "port": port("The port."),
                "release": {"type": "boolean", "description": "Also stop what listens there. Denied unless all of it is yours."},
            }),
        )
        .with_annotations(ends()),
        tool(
            "stop",
            "Stop a service or task of this session with all of its processes, and return once they are gone. \
             Another session's is denied.",
            &["name"],
            json!({"name": text("Its name or id."), "cwd": place}),
        )
        .with_annotations(ends()),
        tool(
            "report",
            "The session's verdict from its records: `pass`, `fail` or `unknown`, with what failed, what still runs, \
             and the services that are live.",
            &[],
            json!({"since": text("Judge only what ended within this long, such as `30m`.")}),
        )
        .with_annotations(reads()),
    ]
}

fn tool(name: &'static str, description: &'static str, required: &[&str], properties: Value) -> Tool {
    let schema = [
        ("type", json!("object")),
        ("properties", properties),
        ("required", json!(required)),
        ("additionalProperties", json!(false)),
    ];
    Tool::new(name, description, rmcp::model::JsonObject::from_iter(schema.map(|(key, value)| (key.into(), value))))
}
