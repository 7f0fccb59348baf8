//! Amounts as Kubernetes writes them, such as `500m` or `2Gi`.

use serde_json::Value;

const SUFFIXES: [(&str, f64); 11] = [
    ("Ki", (1u64 << 10) as f64),
    ("Mi", (1u64 << 20) as f64),
    ("Gi", (1u64 << 30) as f64),
    ("Ti", (1u64 << 40) as f64),
    ("Pi", (1u64 << 50) as f64),
    ("m", 1e-3),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
    ("P", 1e15),
];

pub(super) fn parse(quantity: &Value) -> Option<f64> {
    let Some(text) = quantity.as_str() else { return quantity.as_f64() };
    for (suffix, factor) in SUFFIXES {
        if let Some(number) = text.strip_suffix(suffix) {
            return Some(number.parse::<f64>().ok()? * factor);
        }
    }
    text.parse().ok()
}

#[test]
fn both_kinds_of_suffix_are_read() {
    let read = |text: &str| parse(&text.into());
    assert_eq!(["500m", "2", "1Gi", "1G", "1e3"].map(read), [0.5, 2.0, 1_073_741_824.0, 1e9, 1e3].map(Some));
    assert_eq!([read(""), read("1Xi"), parse(&Value::Null)], [None; 3]);
}
