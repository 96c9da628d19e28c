//! What a replay found, in the form of what a core dump would have shown.

use super::{DumpEvidence, Incident};
use culprit_images::cubin::Frame;
use culprit_images::dump::{Access, Exception, Fault, Grid, LaneAddress};
use culprit_images::sass::{AccessKind, Space};
use culprit_report::recipe::{self, Trial};
use culprit_report::{Finding, Kind, Site};

impl Incident {
    /// Absent if a dump has told of the fault already.
    pub fn as_replayed(&self, trial: &Trial, found: &Finding) -> Option<Self> {
        self.dumped().is_empty().then_some(())?;
        let details = &found.details;
        let frame = |site: &Site| Frame {
            function: site.function.clone().unwrap_or_default(),
            file: site.file.clone(),
            line: site.line,
            inlined: site.inlined,
        };
        let access = details.access.as_ref().map(|access| {
            let lane = || {
                let address = recipe::address(access.address.as_ref()?)?;
                Some(LaneAddress { block: details.block?, thread: details.thread?, address })
            };
            Access {
                kind: match access.operation.as_str() {
                    "read" => AccessKind::Read,
                    "write" => AccessKind::Write,
                    _ => AccessKind::Atomic,
                },
                space: Space::Generic,
                bytes: access.bytes.unwrap_or_default() as u32,
                addresses: Vec::from_iter(lane()),
                origin: access.argument_offset,
            }
        });
        let (grid_dim, block_dim) = (trial.launch.grid, trial.launch.block);
        let fault = Fault {
            exception: match found.kind {
                Kind::Misaligned => Exception::Misaligned,
                Kind::StackOverflow => Exception::StackOverflow,
                Kind::KernelFault => Exception::Trap,
                _ => Exception::IllegalAddress,
            },
            pc_is_exact: true,
            kernel: Some(trial.symbol.clone()),
            frames: details.stack.iter().map(frame).collect(),
            block: details.block,
            thread: details.thread,
            grid: Some(Grid { id: 0, grid_dim, block_dim, parameter_bytes: Some(trial.arguments.clone()) }),
            access,
            ..Fault::default()
        };
        let markers_reached = self.markers_reached.clone();
        Some(Self { dump: DumpEvidence::Faults(vec![fault]), markers_reached, is_replayed: true, ..Self::default() })
    }
}
