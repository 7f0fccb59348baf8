//! What the model is told about the tools.

use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

use super::{Options, arguments};

const PORT: &str = "Say who listens on a TCP port: `mine`, `other` (another session), `unmanaged` or `unknown`. No \
    listeners means that it is free. If it is not yours, use another port.";

pub(super) fn instructions(options: &Options) -> String {
    let how_to_start = if options.is_read_only {
        "These tools only read. Start anything that should keep running with `tenure serve` or `tenure up` in your \
         shell, never with `&` or nohup, and test it through `tenure with`."
    } else {
        "Start anything that should keep running with `serve`, or a project's services with `up`, never with `&` or \
         nohup. Use the URL that you get, and run tests against a service through `with`."
    };
    let sandbox = if options.keeps_sandbox && !options.is_read_only {
        " These tools run commands in the same sandbox as your shell. Use them in place of the `tenure` command, which \
         can't start a lasting service there."
    } else {
        ""
    };
    format!(
        "Other agents and people share this machine. {how_to_start}{sandbox} If a port is busy, ask `port` whose it \
         is; never kill by port or process name. Check `report` before you say that work has passed."
    )
}

pub(super) fn tools(is_read_only: bool) -> Vec<Tool> {
    let mut tools = if is_read_only { vec![reader::<arguments::PortWithoutRelease>("port", PORT)] } else { actions() };
    tools.extend([
        reader::<arguments::Ps>("ps", "List this session's services and running tasks, with their state and address."),
        reader::<arguments::Logs>("logs", "Read the latest output of a service, running or ended."),
        reader::<arguments::Report>(
            "report",
            "The session's verdict from its records: `pass`, `fail` or `unknown`, with what failed, what still runs, \
             and the services that are live.",
        ),
    ]);
    tools
}

/// The tools that can start or stop something.
fn actions() -> Vec<Tool> {
    let ends = || ToolAnnotations::new().read_only(false).destructive(true).idempotent(true).open_world(false);
    vec![
        tool::<arguments::Run>(
            "run",
            "Run a shell command to its end, such as a test suite or a build. Everything that it started is ended \
             before this returns. Gives the end of its output, and its record: outcome, exit status and what had to \
             be cleaned up. For a server, use `serve`.",
        ),
        tool::<arguments::Serve>(
            "serve",
            "Start a server or watcher that keeps running after this call, until it is stopped, its time is up or the \
             session ends. Returns once it is ready, with its URL; if it fails, with the end of its log. Calling it \
             again with the same name and command returns the running service.",
        ),
        tool::<arguments::With>(
            "with",
            "Like `run`, for a test against services. It starts those of tenure.toml that are missing and restarts \
             those whose sources have changed. The result passes only if these very services answered.",
        ),
        tool::<arguments::Up>(
            "up",
            "Start the services of the project's tenure.toml, Procfile or `dev` script, in the order of their needs. \
             Returns their URLs once all are ready. Those that are running and up to date are left alone.",
        ),
        tool::<arguments::Named>(
            "restart",
            "Restart a service, so that it has the code and the definition that are on disk now. Returns once it is \
             ready.",
        ),
        tool::<arguments::Port>("port", PORT).with_annotations(ends()),
        tool::<arguments::Named>(
            "stop",
            "Stop a service or task of this session with all of its processes, and return once they are gone. \
             Another session's is denied.",
        )
        .with_annotations(ends()),
    ]
}

fn reader<Arguments: JsonSchema>(name: &'static str, description: &'static str) -> Tool {
    tool::<Arguments>(name, description).with_annotations(ToolAnnotations::new().read_only(true).open_world(false))
}

fn tool<Arguments: JsonSchema>(name: &'static str, description: &'static str) -> Tool {
    let settings = SchemaSettings::draft2020_12().with_transform(RecursiveTransform(simplify));
    let mut schema = settings.into_generator().into_root_schema_for::<Arguments>();
    let mut schema: JsonObject = std::mem::take(schema.ensure_object());
    schema.entry("properties").or_insert(json!({}));
    schema.entry("required").or_insert(json!([]));
    Tool::new(name, description, schema)
}

/// Clients pass a schema on to models that take only a part of JSON Schema, so it keeps to the plainest keywords.
fn simplify(schema: &mut Schema) {
    for keyword in ["$schema", "title", "format"] {
        schema.remove(keyword);
    }
    // An optional argument is listed with its one type. A null is still accepted for it.
    if let Some(Value::Array(types)) = schema.get("type")
        && let [only, null] = &types[..]
        && null == "null"
    {
        schema.insert("type".into(), only.clone());
    }
    // A description is a doc comment, which has line breaks.
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_schemas_are_as_released() {
        let text = json!({"type": "string"});
        let switch = json!({"type": "boolean"});
        let port = json!({"type": "integer", "minimum": 1, "maximum": 65535});
        let serve = json!({
            "name": text, "command": text, "cwd": text, "port": port, "ready": text, "ready_timeout": text,
            "ttl": text, "sources": {"type": "array", "items": text}, "reloads": switch,
        });
        let released = [
            ("run", json!(["command"]), json!({"command": text, "name": text, "cwd": text, "timeout": text})),
            ("serve", json!(["name", "command"]), serve),
            ("logs", json!(["name"]), json!({"name": text, "tail": {"type": "integer", "minimum": 0}, "cwd": text})),
            ("port", json!(["port"]), json!({"port": port, "release": switch})),
            ("stop", json!(["name"]), json!({"name": text, "cwd": text})),
            ("report", json!([]), json!({"since": text})),
        ];
        let tools = tools(false);
        for (name, required, properties) in released {
            let mut schema = json!(tools.iter().find(|tool| tool.name == name).unwrap().input_schema);
            for property in schema["properties"].as_object_mut().unwrap().values_mut() {
                let description = property.as_object_mut().unwrap().remove("description").unwrap();
                assert!(!description.as_str().unwrap().contains('\n'));
            }
            let expected = json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
            assert_eq!(schema, expected, "{name}");
        }
    }
}
