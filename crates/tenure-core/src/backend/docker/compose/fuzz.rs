//! The fuzz target for a service as Compose prints it.

use serde_json::{Value, json};
use tenure_sys::testing::Target;

use super::fit;
use super::keys::{self, Neighbours};
use crate::backend::container::DEFAULT_LIMITS;
use crate::backend::docker::describe::Additions;

pub(crate) const COMPOSE: Target = Target {
    name: "containers",
    seeds: &[
        r#"{"container_name":"c","networks":{"n":{"aliases":["d"]}},"command":["$$a"],"labels":{"a":"b"},"expose":["80"],
            "ports":[{"target":80,"published":"8080","protocol":"tcp","host_ip":"0.0.0.0"}],"restart":"always"}"#,
        r#"{"depends_on":{"db":{"condition":"service_healthy"}},"links":["db:x"],"ipc":"service:db","volumes_from":["db:ro"],
            "deploy":{"replicas":2,"resources":{"limits":{"cpus":1}}},"post_start":[{"command":["a"],"environment":{"A":"b"}}]}"#,
    ],
    check: |input, _| {
        let Ok(mut service @ Value::Object(_)) = serde_json::from_slice(input) else { return };
        let neighbours = Neighbours::from([("db".into(), "0af7".into())]);
        if keys::check("a", &service).and_then(|()| keys::resolve_neighbours("a", &mut service, &neighbours)).is_err() {
            return;
        }
        _ = (keys::warnings(&service, &neighbours, &[], false), fit::hooks(&service["post_start"]));
        assert!(fit::private_ports(&service, Some(4000)).iter().all(|port| port.host.ip().is_loopback()));
        fit::cap(&mut service, DEFAULT_LIMITS);

        let mut model = json!({ "name": "p", "networks": { "n": { "name": "p_n" } }, "services": { "a": service } });
        fit::fit(&mut model, "a", &additions());
        let fitted = &model["services"]["a"];
        assert!(fitted["entrypoint"] == json!(["init"]) && fitted["labels"]["owner"] == "me", "it would have no owner");
        assert!(fitted["restart"] == "no" && fitted["depends_on"].is_null(), "something else would start containers");
        assert!(fitted["ports"].as_array().unwrap().iter().all(|port| port["host_ip"] == "127.0.0.1"));
    },
};

fn additions() -> Additions {
    Additions {
        name: "a".into(),
        labels: [("owner".into(), "me".into())].into(),
        entrypoint: vec!["init".into()],
        variable: ("ROLE", "init".into()),
        mounts: Vec::new(),
        is_remote: false,
        offered: Some(4000),
        engine_picks_ports: false,
    }
}

#[test]
fn the_seeds_pass() {
    COMPOSE.check_seeds();
}
