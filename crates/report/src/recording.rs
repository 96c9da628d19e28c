//! `calls-PID.json`: one process's recent calls and its buffers. It is apart from `report.json` so that a job of a
//! thousand ranks still merges quickly.

use crate::finding::{is_default, open_enum, sparse};
use crate::{Process, Site, recipe, words};
use serde::{Deserialize, Serialize};

sparse!(Recording {
    process: Process,
    /// How many calls the process had made. `calls` is an unbroken run of them.
    total_calls: u64,
    calls: Vec<RecordedCall>,
    /// By address, as they stood at the call that is blamed, or else at the end.
    buffers: Vec<MappedBuffer>,
    /// How many more were live then.
    more_buffers: u64,
    /// The source around the lines that the process's findings name.
    excerpts: Vec<Excerpt>,
});

open_enum!(CallKind {
    Launch = "launch",
    Copy = "copy",
    Fill = "fill",
    Allocation = "allocation",
    Free = "free",
    Wait = "wait",
    Miscellaneous = "other",
});

#[expect(clippy::derivable_impls, reason = "`open_enum!` has no place for the attribute")]
impl Default for CallKind {
    fn default() -> Self {
        Self::Miscellaneous
    }
}

open_enum!(
    /// A call's part in a finding.
    Blame { Guilty = "guilty", Suspect = "suspect", Messenger = "messenger", }
);

sparse!(RecordedCall {
    /// Counts the process's recorded calls, from 1.
    number: u64,
    kind: CallKind,
    /// As the program spells it.
    name: String,
    thread: u32,
    stream: String,
    /// For a graph, a description of it.
    kernel: String,
    /// Counts this kernel's or graph's launches, from 1.
    launch: Option<u64>,
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    /// Each a value, or the buffer that it points into.
    arguments: Vec<String>,
    /// What was allocated, freed, filled or copied to.
    buffer: String,
    /// What was copied from.
    source: String,
    bytes: Option<u64>,
    /// It concerns only a framework's own buffer, such as one that carries a kernel's arguments.
    internal: bool,
    error: String,
    blame: Option<Blame>,
    location: Option<Site>,
});

sparse!(MappedBuffer {
    name: String,
    address: String,
    bytes: u64,
    /// `device`, `pinned`, `managed`, `pool`, `graph`, `virtual`, `imported` or `variable`.
    memory: String,
    /// False once it has been freed.
    live: bool,
    allocated: Option<Site>,
    freed: Option<Site>,
});

sparse!(Excerpt { file: String, first_line: u32, lines: Vec<String>, });

impl Recording {
    pub fn file_name(pid: impl std::fmt::Display) -> String {
        format!("calls-{pid}.json")
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a recording has only string keys") + "\n"
    }

    /// Where in `calls` the first one to blame is.
    pub fn blamed(&self) -> Option<usize> {
        self.calls.iter().position(RecordedCall::is_blamed)
    }

    /// `all 12 calls`, or `calls 8,001 to 10,000 of 12,345`.
    pub(crate) fn extent(&self) -> String {
        match self.calls.first().zip(self.calls.last()) {
            Some((first, last)) if (self.calls.len() as u64) < self.total_calls => {
                let [first, last, total] = [first.number, last.number, self.total_calls].map(words::grouped);
                format!("calls {first} to {last} of {total}")
            }
            _ => words::counted(self.calls.len() as u64, "call"),
        }
    }
}

impl RecordedCall {
    pub(crate) fn is_blamed(&self) -> bool {
        matches!(self.blame, Some(Blame::Guilty | Blame::Suspect))
    }

    /// The kernel, or else the call's name.
    pub(crate) fn title(&self) -> &str {
        [&self.kernel, &self.name].into_iter().find(|name| !name.is_empty()).map_or("a call", String::as_str)
    }

    /// What follows the title: `<<<4, 256>>>(x, 1000)`, or ` x <- host, 4,000 bytes`.
    pub(crate) fn details(&self) -> String {
        if self.kind == CallKind::Launch && self.grid != [0; 3] {
            let shape = words::launch_shape(self.grid, self.block, self.shared_bytes);
            return format!("{shape}({})", self.arguments.join(", "));
        }
        let route = match self.source.as_str() {
            "" => self.buffer.clone(),
            source => format!("{} <- {source}", self.buffer),
        };
        let parts = [route, self.bytes.map(words::bytes).unwrap_or_default()];
        let parts: Vec<String> = parts.into_iter().filter(|part| !part.is_empty()).collect();
        if parts.is_empty() { String::new() } else { format!(" {}", parts.join(", ")) }
    }

    /// `at fault`, `returned cudaErrorInvalidValue`, and so on. Empty for a call that went well.
    pub(crate) fn remark(&self) -> String {
        match (&self.blame, self.error.as_str()) {
            (Some(Blame::Messenger), error) => format!("met {error}, but is not the cause"),
            (Some(Blame::Guilty), "") => "at fault".into(),
            (Some(Blame::Suspect), "") => "may be at fault".into(),
            (_, "") => String::new(),
            (_, error) => format!("returned {error}"),
        }
    }
}

impl crate::Details {
    /// The address that was touched, if it is known.
    pub(crate) fn bad_address(&self) -> Option<u64> {
        let access = self.access.as_ref()?;
        let from_offset = || Some(recipe::address(&self.buffer.as_ref()?.address)?.wrapping_add_signed(access.offset?));
        access.address.as_deref().and_then(recipe::address).or_else(from_offset)
    }

    /// Where in memory the trouble is: the address that was touched, or else the buffer's.
    pub fn address(&self) -> Option<u64> {
        self.bad_address().or_else(|| recipe::address(&self.buffer.as_ref()?.address))
    }
}

impl crate::Finding {
    /// The file and line of each `location` in the finding, at any depth, whose text it quotes.
    pub fn quoted_lines(&self) -> Vec<(String, u32)> {
        let (mut lines, mut pending) = (Vec::new(), vec![serde_json::to_value(self).unwrap_or_default()]);
        while let Some(value) = pending.pop() {
            if let Some(Ok(Site { file: Some(file), line: Some(line), source: Some(_), .. })) =
                value.get("location").map(Site::deserialize)
            {
                lines.push((file, line));
            }
            match value {
                serde_json::Value::Array(items) => pending.extend(items),
                serde_json::Value::Object(fields) => pending.extend(fields.into_iter().map(|(_, field)| field)),
                _ => {}
            }
        }
        lines
    }
}
