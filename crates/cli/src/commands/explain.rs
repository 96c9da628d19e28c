//! `culprit explain`.

use crate::values::PlainFormat;
use anyhow::{Context, Result, bail};
use clap::Args;
use culprit_console as console;
use culprit_explain::{Explanation, decode, explain_log, explain_words};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::process::ExitCode;

const EXAMPLES: &str = "\
Examples:
  culprit explain train.log
  sudo dmesg | culprit explain -
  culprit explain 700
  culprit explain CUBLAS_STATUS_NOT_INITIALIZED
  culprit explain \"no kernel image is available\"";

const LONGEST_MAGIC: u64 = 8;

#[derive(Args)]
#[command(before_help = EXAMPLES)]
pub struct Explain {
    /// A log file, - for stdin, or an error's code, name or message
    #[arg(required = true, value_name = "LOG | - | CODE | NAME", allow_negative_numbers = true)]
    subject: Vec<OsString>,
    #[arg(long, value_enum, default_value_t = PlainFormat::Text)]
    format: PlainFormat,
}

pub fn explain(explain: &Explain) -> ExitCode {
    let answer = read(&explain.subject).map(|explanation| match explain.format {
        PlainFormat::Text => explanation.to_text(console::wants_colour(&io::stdout())),
        PlainFormat::Json => culprit_report::harmless_json(&explanation.to_json()),
    });
    console::answer(answer)
}

fn read(subject: &[OsString]) -> Result<Explanation> {
    if subject == ["-"] {
        return checked(io::stdin().lock()).and_then(|log| Ok(explain_log(log)?)).context("cannot read stdin");
    }
    let words = subject.join(" ".as_ref()).to_string_lossy().into_owned();
    let paths = || subject.iter().map(Path::new);
    if !paths().all(Path::exists) && !paths().all(looks_like_path) {
        let explanation = explain_words(&words);
        // One word that means nothing is more likely a mistyped file or name than a log with no failure.
        if explanation.error.is_none() && explanation.notes.is_empty() && !words.trim().contains(char::is_whitespace) {
            bail!("`{words}` is neither a file nor an error that culprit knows");
        }
        return Ok(explanation);
    }
    // Several files, such as one for each rank, are read as one log.
    let mut log: Box<dyn Read> = Box::new(io::empty());
    for (index, path) in paths().enumerate() {
        let open = || checked(File::open(path)?);
        let file = open().with_context(|| format!("cannot read {}", path.display()))?;
        log = Box::new(log.chain(&b"\n"[..index.min(1)]).chain(decode(file)));
    }
    explain_log(log).with_context(|| format!("cannot read {words}"))
}

/// `logs/run.txt` does, but `torch.OutOfMemoryError` and a whole message do not.
fn looks_like_path(word: &Path) -> bool {
    let text = word.to_string_lossy();
    let has_extension = word.extension().is_some_and(|extension| extension.len() <= 5 && !extension.is_empty());
    let is_word = !text.contains(char::is_whitespace);
    (is_word && text.contains('/')) || (has_extension && (is_word || text.ends_with(".log") || text.ends_with(".txt")))
}

/// Refuses what is surely no log, since "no CUDA failure" would be a wrong answer for it.
fn checked<R: Read>(mut log: R) -> Result<impl Read + use<R>> {
    let mut start = Vec::new();
    log.by_ref().take(LONGEST_MAGIC).read_to_end(&mut start)?;
    culprit_case::open::refuse_archive(&start)?;
    if start.starts_with(b"\x7fELF") {
        bail!("it is not a log: `culprit show` reads a GPU core dump, and `culprit doctor` a program");
    } else if [&b"\x89PNG"[..], b"\xff\xd8\xff", b"%PDF"].iter().any(|magic| start.starts_with(magic)) {
        bail!("it is a picture or a document: copy its text");
    }
    Ok(io::Cursor::new(start).chain(log))
}
