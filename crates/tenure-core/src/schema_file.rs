//! For tests: holding a JSON Schema in `docs` to the type that it is generated from.
//!
//! Only tests derive `JsonSchema`, so that `schemars` is no part of the library's interface or dependencies.

use std::path::Path;
use std::{env, fs};

use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, RestrictFormats};
use schemars::{JsonSchema, Schema};
use serde_json::Value;

const UPDATE: &str = "TENURE_TEST_UPDATE=1 cargo test -p tenure-core --lib schema_file";

/// With `TENURE_TEST_UPDATE` set, it writes the file instead.
pub(crate) fn assert_current<T: JsonSchema>(name: &str) {
    // Draft 7 is the latest that the TOML plug-ins of editors read.
    let settings = SchemaSettings::draft07()
        .with_transform(RestrictFormats::default())
        .with_transform(RecursiveTransform(reword_description));
    let generated =
        serde_json::to_string_pretty(&settings.into_generator().into_root_schema_for::<T>()).unwrap() + "\n";
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs").join(name);
    if env::var_os("TENURE_TEST_UPDATE").is_some() {
        return fs::write(path, generated).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == generated, "docs/{name} is out of date. Run: {UPDATE}");
}

/// A description is a doc comment, which has line breaks, links and Rust's word for null.
fn reword_description(schema: &mut Schema) {
    if let Some(Value::String(text)) = schema.get_mut("description") {
        *text = text.replace('\n', " ").replace("[`", "`").replace("`]", "`").replace("`None`", "`null`");
    }
}
