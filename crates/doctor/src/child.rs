//! Asks another program, which on a sick machine may crash or never answer.

use std::io;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

/// Starting eight GPUs that are not in persistence mode can take half of this.
const PATIENCE: Duration = Duration::from_secs(60);
const PATIENCE_VARIABLE: &str = "CULPRIT_DOCTOR_TIMEOUT";

pub struct Answer {
    pub output: String,
    /// Absent if it was still running.
    pub status: Option<ExitStatus>,
}

pub fn patience() -> Duration {
    std::env::var(PATIENCE_VARIABLE).ok().and_then(|seconds| seconds.parse().ok()).map_or(PATIENCE, Duration::from_secs)
}

pub fn ask(command: &mut Command) -> io::Result<Answer> {
    let file = culprit_os::shared_memory::new("culprit-doctor")?;
    let mut child = command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(Stdio::null()).spawn()?;
    let (start, patience) = (Instant::now(), patience());
    let status = loop {
        match child.try_wait()? {
            None if start.elapsed() < patience => std::thread::sleep(Duration::from_millis(5)),
            status => break status,
        }
    };
    if status.is_none() {
        // A process that is stuck inside the kernel module does not die, so it is not waited for.
        let _ = child.kill();
    }
    let output = culprit_os::files::read_all(&file)?;
    Ok(Answer { output: String::from_utf8_lossy(&output).into_owned(), status })
}

/// What a program prints, if it succeeds.
pub fn output(command: &mut Command) -> Option<String> {
    ask(command).ok().filter(|answer| answer.status.is_some_and(|status| status.success())).map(|answer| answer.output)
}
