//! Where a process writes when it is not using CUDA, or has no driver to stand in front of. Each line is a process id
//! with a [`Message`] of `gpu_culprit`'s or a [`Notice`].

use crate::outcome::{self, Outcome};
use culprit_diagnose::Message;
use culprit_journal::link::INBOX_VARIABLE;
use culprit_launcher::Environment;
use culprit_os::shared_memory;
use culprit_os::sync::Mutex;
use serde::Deserialize;
use std::fs::File;
use std::io::{self, Read, Seek, Write};

/// What culprit's own libraries put in the inbox.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Notice {
    /// With the reason.
    Unrecorded(String),
    /// The program of this name loaded the driver directly.
    Bypassed(String),
    LookedUpDriver,
    /// With the message of a panic, which was then caught.
    Panicked(String),
}

pub struct Inbox(File);

impl Inbox {
    pub fn new(environment: &mut Environment) -> io::Result<Self> {
        let file = shared_memory::new("culprit-inbox")?;
        environment.set(INBOX_VARIABLE, shared_memory::path_of(&file));
        // The supervisor survives a panic in most of its threads. The report must not hide that.
        let (print, own) = (std::panic::take_hook(), File::options().append(true).open(shared_memory::path_of(&file))?);
        std::panic::set_hook(Box::new(move |panic| {
            let notice = serde_json::json!([std::process::id(), { "panicked": panic.to_string().replace('\n', " ") }]);
            let _ = (&own).write_all(format!("{notice}\n").as_bytes());
            print(panic);
        }));
        Ok(Self(file))
    }

    /// Passes on what has come since the last call.
    pub fn empty_into(&self, outcome: &Mutex<Outcome>) {
        let mut text = Vec::new();
        let _ = (&self.0).read_to_end(&mut text);
        // A line that is still being written is left for the next time.
        let unfinished = text.iter().rev().take_while(|byte| **byte != b'\n').count();
        let _ = (&self.0).seek_relative(-(unfinished as i64));
        for line in text[..text.len() - unfinished].split(|byte| *byte == b'\n') {
            match serde_json::from_slice(line) {
                Ok((_, Message::Unchecked(gap))) => outcome.lock().gap(gap.what, gap.why),
                Ok((pid, Message::Finding(mut finding))) => {
                    finding.details.process = Some(outcome::process(pid, None));
                    outcome.lock().announce_programs_own(*finding);
                }
                _ => {}
            }
            match serde_json::from_slice::<(u32, _)>(line) {
                Ok((pid, Notice::Unrecorded(why))) => outcome.lock().unrecorded(pid, &why),
                Ok((pid, Notice::Bypassed(name))) => outcome.lock().bypassed(pid, &name),
                Ok((_, Notice::LookedUpDriver)) => outcome.lock().looked_up_driver = true,
                Ok((_, Notice::Panicked(why))) => outcome.lock().panicked(&why),
                Err(_) => {}
            }
        }
    }
}
