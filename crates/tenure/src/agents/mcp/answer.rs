//! The result of a call, and the cap on its size.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tenure_core::model::error::Error;
use tenure_core::model::text::clip;

/// In bytes of JSON. All of a result goes into a model's context.
const MAX_RESULT: usize = 32 * 1024;
const MAX_SENTENCES: usize = 1000;

#[derive(Serialize, Deserialize)]
pub(super) struct Answer {
    pub value: Value,
    pub is_good: bool,
}

impl Answer {
    /// `fields` is an object. Its keys are sent in the order of the alphabet, so `sentences` come first.
    pub fn new(is_good: bool, sentences: &str, mut fields: Value) -> Self {
        fields["answer"] = json!(clip(sentences.trim_end(), MAX_SENTENCES));
        Self { value: fields, is_good }
    }

    /// A refusal is a result and not a protocol error, so that the model gets to read it.
    pub fn refusal(error: &Error) -> Self {
        Self { value: json!({"error": describe(error)}), is_good: false }
    }

    /// Halves the largest list or text until the result fits. No key is lost.
    pub fn cap(&mut self) {
        while size(&self.value) > MAX_RESULT {
            let output = size(&self.value["output"]);
            if !shrink(&mut self.value) {
                return;
            }
            self.value["shortened"] = json!(true);
            if size(&self.value["output"]) < output {
                self.value["truncated"] = json!(true);
            }
        }
    }
}

pub(super) fn describe(error: &Error) -> Value {
    json!({"kind": error.kind().name(), "message": clip(&error.to_string(), 2000)})
}

fn size(value: &Value) -> usize {
    value.to_string().len()
}

/// A list keeps its start, and a text its end. Returns whether there was anything to cut.
fn shrink(value: &mut Value) -> bool {
    let half = size(value) / 2;
    match value {
        Value::Array(items) if items.len() > 1 && items.iter().all(|item| size(item) <= half) => {
            items.truncate(items.len() / 2);
            true
        }
        Value::Array(items) => items.iter_mut().max_by_key(|item| size(item)).is_some_and(shrink),
        Value::Object(fields) => fields.values_mut().max_by_key(|field| size(field)).is_some_and(shrink),
        Value::String(text) if text.len() > 1 => {
            *text = text.chars().skip(text.chars().count().div_ceil(2)).collect();
            true
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_result_fits_and_keeps_its_verdict_and_the_end_of_its_output() {
        let record = json!({"outcome": "failed", "command": ["sh", "-c", "é".repeat(9000)]});
        let output = "\u{1}".repeat(16_000) + "the end";
        let fields = json!({"verdict": "fail", "failed": vec![record; 300], "output": output, "truncated": false});
        let mut answer = Answer::new(true, "fail", fields);
        answer.cap();
        let value = answer.value;
        assert!(size(&value) <= MAX_RESULT);
        assert!(value.to_string().starts_with(r#"{"answer":"fail","#));
        assert_eq!([&value["verdict"], &value["failed"][0]["outcome"]], ["fail", "failed"]);
        assert_eq!([&value["shortened"], &value["truncated"]], [true, true]);
        assert!(value["output"].as_str().unwrap().ends_with("the end"));
    }
}
