//! `culprit demo`.

use super::run;
use crate::options::RunOptions;
use culprit_supervisor::{CANNOT_START, Ending};
use std::process::ExitCode;

/// The demo's crash is the point, so it is no failure, and its report is this command's output.
pub fn demo(mut options: RunOptions) -> ExitCode {
    options.watch = true;
    let prepared = culprit_launcher::unpack("particles.cu", culprit_demo::SOURCE.as_bytes()).and_then(|source| {
        culprit_os::stdio::send_stderr_to_stdout()?;
        Ok(vec![std::env::current_exe()?.into(), "demo-program".into(), source.into()])
    });
    match prepared.map(|program| run::supervised(program, "demo".into(), options, None, || true)) {
        Ok(Ending::Program(_)) => ExitCode::SUCCESS,
        Ok(Ending::Unable(status)) => status.into(),
        Ok(Ending::Signal(signal)) => culprit_os::signals::forward::die_of(signal),
        Err(error) => {
            culprit_console::say(error);
            CANNOT_START.into()
        }
    }
}
