//! The fuzz target for a Windows command line. `build.rs` copies its two functions out of a file that needs Windows.

use std::ffi::OsStr;

use tenure::fuzz::Target;

include!(concat!(env!("OUT_DIR"), "/command_line.rs"));

/// Stands in for the trait of Windows that has this method.
trait EncodeWide {
    fn encode_wide(&self) -> impl Iterator<Item = u16>;
}

impl EncodeWide for OsStr {
    fn encode_wide(&self) -> impl Iterator<Item = u16> {
        self.to_str().unwrap().encode_utf16()
    }
}

pub const COMMAND_LINE: Target = Target {
    name: "system",
    seeds: &[r#""C:\a b\é.exe" \\"c\" d\\" %PATH% &"#],
    check: |input, _| {
        let text = &*String::from_utf8_lossy(input);
        split(text);
        assert_eq!(split(&format!("{0} {0}", quoted(text, false))), [text, text]);
        let for_script = quoted(text, true);
        assert!(for_script.split('"').step_by(2).all(str::is_empty), "cmd would see it outside quotes");
        assert!(!for_script.replace("%%cd:~,%", "").contains('%'), "cmd could expand it");
    },
};

fn quoted(word: &str, for_script: bool) -> String {
    let mut line = Vec::new();
    quote(word.as_ref(), for_script, &mut line);
    String::from_utf16(&line).unwrap()
}
