//! What a process has to tell the supervisor without a journal. It goes to the inbox, as a line of JSON.

use culprit_journal::link::INBOX_VARIABLE;
use std::io::Write;

/// Whether it could be delivered.
fn post(notice: &str) -> bool {
    let line = format!("[{},{notice}]\n", std::process::id());
    let inbox = std::env::var_os(INBOX_VARIABLE).and_then(|path| std::fs::File::options().append(true).open(path).ok());
    inbox.is_some_and(|mut inbox| inbox.write_all(line.as_bytes()).is_ok())
}

pub fn report(kind: &str, text: impl ToString) -> bool {
    let text = text.to_string().replace(|c: char| c.is_control() || "\"\\".contains(c), " ");
    post(&format!(r#"{{"{kind}":"{text}"}}"#))
}

/// A CUDA runtime that finds the driver too old, or damaged, gives up before its first real call.
pub fn report_look_up() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| _ = post(r#""looked_up_driver""#));
}
