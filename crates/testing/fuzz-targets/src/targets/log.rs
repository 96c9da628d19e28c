//! Logs, as `culprit explain` reads them.

use super::assert_harmless;
use crate::inputs;
use culprit_explain::{explain_log, explain_words};

pub fn log(bytes: &[u8]) {
    let words = String::from_utf8_lossy(&bytes[..bytes.len().min(40)]);
    for explanation in explain_log(bytes).into_iter().chain([explain_words(&words)]) {
        assert!(explanation.error.is_some() || explanation.causes.is_empty());
        assert_harmless(&explanation.to_text(false));
        serde_json::from_str::<serde_json::Value>(&explanation.to_json()).unwrap();
    }
}

pub fn logs() -> Vec<Vec<u8>> {
    let written = inputs::text("crates/explain/tests/logs.txt");
    let own: Vec<&str> = written.split("\n#### ").filter_map(|log| Some(log.split_once('\n')?.1)).collect();
    let wide = "\u{feff}".encode_utf16().chain(own[1].encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let in_json = serde_json::json!({ "log": own[1], "stream": "stderr" }).to_string();
    let prefixed = own[2].replace('\n', "\r\n\x1b[31m2026-01-02T03:04:05Z [rank1]: \x08");
    let texts = own.iter().copied().chain([&*in_json, &prefixed, "cublas status 13"]);
    texts.map(Vec::from).chain([wide]).chain(inputs::recorded("CULPRIT_TEST_LOGS", ".log")).collect()
}
