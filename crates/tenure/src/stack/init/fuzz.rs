//! The fuzz target for a Compose file, and so for YAML.

use std::path::Path;

use tenure_core::api::config::detect::Outline;
use tenure_sys::testing::Target;

use super::compose::Compose;

pub(crate) const COMPOSE_FILE: Target = Target {
    name: "detect",
    seeds: &[
        "x-a: &a\n  image: postgres:17\n  ports: ['5432:5432', {protocol: udp}]\nservices:\n  db:\n    <<: *a\n  b.c: *a\n",
        "include: []\nservices:\n  a: {build: ., expose: [80], links: ['b:x'], profiles: [p]}\n  b: {ipc: 'service:c'}\n",
        "services:\n  a:\n    depends_on:\n      b: {condition: service_completed_successfully}\n  b:\n    image: redis\n",
    ],
    check: |input, folder| {
        let (mut compose, mut outline) = (Compose::default(), Outline::default());
        let read = compose.read(Path::new("file"), &String::from_utf8_lossy(input));
        match read.and_then(|()| compose.add_to(&mut outline)) {
            // Whatever is found makes a valid `tenure.toml`.
            Ok(()) => drop(outline.to_config(folder).unwrap()),
            Err(error) => assert!(error.to_string().starts_with("file:") || outline.check_count().is_err(), "{error}"),
        }
    },
};

#[test]
fn the_seeds_pass() {
    COMPOSE_FILE.check_seeds();
}
