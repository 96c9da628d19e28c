//! Ending the program when it needs something that the simulator lacks, so that this never passes for its own bug.

use culprit_os::sync::Mutex;
use std::io::Write;

const EXIT_STATUS: i32 = 125;

/// What to do about most limits.
pub const USE_A_GPU: &str = "run this program on a real GPU";

/// Says that the simulator cannot run `what`, and exits.
pub fn unsupported(what: &str, advice: &str) -> ! {
    // Of several threads that meet a limit, one speaks.
    static REPORTING: Mutex<()> = Mutex::new(());
    let _reporting = REPORTING.lock();
    let line = harmless(&format!("the simulator cannot run {what}: {advice}")) + "\n";
    if let Some(path) = std::env::var_os(culprit_cuda_abi::SIM_LIMIT_VARIABLE) {
        let file = std::fs::File::options().append(true).create(true).open(path);
        let _ = file.and_then(|mut file| file.write_all(line.as_bytes()));
    }
    crate::console::flush();
    culprit_os::stdio::flush_all();
    let _ = std::io::stderr().write_all(format!("culprit: {line}").as_bytes());
    // Exit handlers are skipped, since they would call the driver again.
    culprit_os::process::exit_now(EXIT_STATUS)
}

/// One line, with its control characters spelt out: it quotes the program's names, paths and PTX.
pub(crate) fn harmless(message: &str) -> String {
    let spell = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    message.replace('\n', " ").chars().map(spell).collect()
}

/// A kernel as a message names it.
pub fn kernel_phrase(mangled: &str) -> String {
    /// Library kernels have names of several pages.
    const LONGEST: usize = 200;
    let full = culprit_images::signature::demangle(mangled);
    format!("kernel `{}`", if full.len() <= LONGEST { full } else { culprit_images::signature::short_name(mangled) })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_kernels_name_cannot_command_the_terminal() {
        assert_eq!(super::harmless("k\x1b[2J\nerror"), "k\\u{1b}[2J error");
    }
}
