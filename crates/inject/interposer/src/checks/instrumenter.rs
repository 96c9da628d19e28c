//! Orders instrumented kernels from the supervisor, which does the rewriting.

use crate::process::Process;
use crate::record::images::Source;
use culprit_journal::coverage::Refusal;
use culprit_journal::instrumenter::{Answer, InstrumentRequest, RequestKind};
use culprit_os::channel::Channel;
use culprit_os::descriptors::Kept;
use culprit_os::sync::Mutex;
use std::time::Duration;

/// Far more than the largest module takes, and yet an end to waiting for a supervisor that has been stopped.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Instrumenter {
    pub channel: Kept<Channel>,
    /// Whether it still answers. The lock keeps one order at a time on the channel.
    is_open: Mutex<bool>,
}

fn callers(process: &Process) -> Vec<(String, u64)> {
    let mut frames = Vec::new();
    process.recorder.unwinder.capture(|stack| frames = stack.frames().to_vec());
    let (_, objects) = process.recorder.unwinder.objects();
    let place = |frame: u64| {
        let object = objects.iter().find(|object| (object.start..=object.end).contains(&frame))?;
        Some((String::from_utf8_lossy(&object.path).into_owned(), frame.wrapping_sub(object.bias)))
    };
    frames.into_iter().filter_map(place).collect()
}

impl Instrumenter {
    pub fn new(channel: Kept<Channel>) -> Self {
        Self { channel, is_open: Mutex::new(true) }
    }

    pub fn ask(&self, source: &Source, architecture: u32, kind: RequestKind) -> Answer {
        let callers = Process::existing().filter(|_| !source.is_empty()).map(callers).unwrap_or_default();
        let images = source.iter().map(|image| image.bytes().to_vec().into()).collect();
        let (order, mut is_open) = (InstrumentRequest { images, architecture, kind, callers }, self.is_open.lock());
        let ask = |(process, channel): (&Process, &Channel)| {
            process.spare.lend(|| channel.send_large(&order).and_then(|()| channel.receive_large(Some(PATIENCE))))
        };
        let answer = Process::existing().zip(self.channel.get()).filter(|_| *is_open).map(ask);
        *is_open = matches!(answer, Some(Ok(_)));
        answer.and_then(Result::ok).unwrap_or(Answer::Refused(Refusal::new("culprit did not answer", true)))
    }
}
