//! culprit's own words on stderr, which it shares with the program. A closed stderr is no reason to stop.

pub mod secrets;

use culprit_report::text::harmless;
use std::io::{IsTerminal, Write};
use std::process::ExitCode;

pub fn wants_colour(stream: &impl IsTerminal) -> bool {
    let unset = |name| std::env::var_os(name).is_none_or(|value| value.is_empty());
    stream.is_terminal() && unset("NO_COLOR") && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

pub fn colour() -> bool {
    wants_colour(&std::io::stderr())
}

/// In one write, so that the program's output does not land in the middle.
pub fn print(text: &str) {
    let _ = std::io::stderr().write_all(secrets::mask(text).as_bytes());
}

/// Ends a command whose answer goes to stdout. A reader that has seen enough, such as `head`, is no failure.
pub fn answer(answer: anyhow::Result<String>) -> ExitCode {
    match answer.map(|text| std::io::stdout().write_all(text.as_bytes())) {
        Err(error) => say(error),
        Ok(Err(error)) if error.kind() != std::io::ErrorKind::BrokenPipe => say(error),
        Ok(_) => return ExitCode::SUCCESS,
    }
    ExitCode::FAILURE
}

/// Starts the debug log, if `variable` asks for one. Each line has the seconds since now.
pub fn start_log(variable: &str) {
    let start = std::time::Instant::now();
    let mut builder = env_logger::Builder::from_env(env_logger::Env::new().filter_or(variable, "off"));
    builder.format(move |out, record| {
        let text = secrets::mask(&record.args().to_string()).to_string();
        writeln!(out, "culprit: [{:.3} {}] {}", start.elapsed().as_secs_f64(), record.target(), harmless(&text))
    });
    builder.init();
}

pub fn say(message: impl std::fmt::Display) {
    print(&format!("culprit: {}\n", harmless(&secrets::mask(&format!("{message:#}")))));
}
