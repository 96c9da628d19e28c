//! Our end of the channel to the interposer's agent thread.

use anyhow::{Context, Result, anyhow, bail};
use culprit_journal::link::{LONGEST_ARRAY_SCAN, Reply, Request};
use culprit_os::channel::Channel;
use culprit_os::sync::Mutex;
use std::fs::File;
use std::io::ErrorKind;
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(5);

pub struct Agent {
    pub channel: Channel,
    state: Mutex<State>,
}

struct State {
    /// Starts from our process id, so that the supervisor and a rescue worker never take each other's replies.
    number: u64,
    /// The last request got no answer. Until it does, there is no point in waiting for another.
    stuck: bool,
}

impl Agent {
    pub fn new(channel: Channel) -> Self {
        Self { channel, state: Mutex::new(State { number: u64::from(std::process::id()) << 32, stuck: false }) }
    }

    pub fn ask(&self, request: &Request) -> Result<([u64; 8], Option<File>)> {
        let mut state = self.state.lock();
        if state.stuck && self.channel.receive::<(u64, Reply)>(Some(Duration::ZERO)).is_err() {
            bail!("the program does not answer");
        }
        (state.number, state.stuck) = (state.number + 1, false);
        self.channel.send(&(state.number, request), &[]).context("the program has ended")?;
        let extra = if matches!(request, Request::ArrayScan) { LONGEST_ARRAY_SCAN } else { Duration::ZERO };
        let deadline = Instant::now() + PATIENCE + extra;
        loop {
            match self.channel.receive::<(u64, Reply)>(Some(deadline.saturating_duration_since(Instant::now()))) {
                Ok(((number, _), _)) if number != state.number => {}
                Ok(((_, reply), mut descriptors)) => return Ok((reply?, descriptors.pop())),
                Err(error) if error.kind() == ErrorKind::TimedOut => {
                    state.stuck = true;
                    bail!("the program does not answer");
                }
                Err(_) => bail!("the program has ended"),
            }
        }
    }

    pub fn descriptor(&self, request: &Request) -> Result<File> {
        self.ask(request)?.1.ok_or_else(|| anyhow!("the program has run out of file descriptors"))
    }

    /// A file with as much of this host memory as could be read.
    pub fn read_host(&self, address: u64, bytes: u64) -> Result<File> {
        self.descriptor(&Request::ReadHost { address, bytes })
    }
}
