//! What an address was at some time.

use crate::Diagnoser;
use crate::process_state::Buffer;
use culprit_cuda_abi::types::{Address, Ordinal};
use culprit_images::signature::Element;
use culprit_journal::event::{Memory, Position};
use culprit_report::{Finding, words};

/// Nothing is ever mapped below this, so such an address is null plus an offset.
pub const NULL_PAGES: Address = 64 << 10;

#[derive(Clone, Debug)]
pub enum Target {
    Null,
    Live(Buffer),
    Freed(Buffer),
    /// Ordinary host memory, which CUDA knows nothing of.
    Host,
    Unknown,
}

impl Target {
    pub fn buffer(&self) -> Option<&Buffer> {
        match self {
            Self::Live(buffer) | Self::Freed(buffer) => Some(buffer),
            _ => None,
        }
    }
}

impl Diagnoser<'_> {
    pub(crate) fn target(&self, address: Address, time: Position) -> Target {
        if address < NULL_PAGES {
            return Target::Null;
        }
        let found = self.state.buffers.find(address, time);
        if let Some(buffer) = found.filter(|buffer| buffer.was_live(time, time)) {
            return Target::Live(self.whole(buffer));
        }
        let host = self.environment.is_host_memory(address);
        // A driver that never started knows nothing, and has no agent to ask.
        let driver_knows = || self.state.session.is_some() && self.environment.driver_knows(address);
        match found {
            // The driver may have given the address to memory of its own since. A pool keeps what is freed into it.
            Some(buffer) if !self.state.incomplete && (!host || buffer.allocation.memory == Memory::Pinned) => {
                let pooled = buffer.is_block || matches!(buffer.allocation.memory, Memory::Pool { .. });
                let reused =
                    self.state.buffers.find(address, Position::MAX).is_some_and(|last| last.number != buffer.number);
                if pooled || reused || !driver_knows() { Target::Freed(buffer.clone()) } else { Target::Unknown }
            }
            _ if host && !driver_knows() => Target::Host,
            _ => Target::Unknown,
        }
    }

    pub(crate) fn host_variable(&self, address: Address) -> Option<String> {
        // An object's range is that of its code, and its data follows.
        let below = self.state.objects.iter().filter(|object| object.start <= address);
        self.environment.variable_at(below.max_by_key(|object| object.start)?, address)
    }

    /// Says which of the host's variables a pointer leads to, since two common mistakes lead to one.
    pub(crate) fn name_host_memory(&self, mut finding: Finding, address: Address) -> Finding {
        let Some(name) = self.host_variable(address) else { return finding };
        match name.strip_prefix("{vtable(").and_then(|rest| rest.strip_suffix(")}")) {
            Some(class) => {
                let help = "an object with virtual functions must be made in a kernel: a copy from the host still has the host's functions";
                finding.help.set([help]);
                finding.note(format!("that is the host's table of the virtual functions of `{class}`"))
            }
            None => finding.note(format!("that is the host's variable `{name}`")).help(format!(
                "if `{name}` is `__device__` or `__constant__`, its name on the host is not its address on the GPU: use \
                 cudaGetSymbolAddress, or cudaMemcpyToSymbol and cudaMemcpyFromSymbol"
            )),
        }
    }

    /// The buffer as the program uses it: with the mappings that lie end to end with it.
    pub(crate) fn whole(&self, buffer: &Buffer) -> Buffer {
        let run = self.state.buffers.run_of(buffer);
        let mut whole = run[0].clone();
        whole.allocation.bytes = run.iter().map(|part| part.allocation.bytes).sum();
        if run.len() > 1 {
            whole.views = run.iter().flat_map(|part| part.views.iter().cloned()).collect::<Vec<_>>().into();
        }
        let elements = run.iter().filter_map(|part| part.element);
        whole.element = elements.reduce(|a, b| if a == b { a } else { Element::Unknown });
        whole
    }

    /// Whether a kernel on `device` is sure to be unable to reach `buffer`, which is another device's.
    pub(crate) fn is_foreign(&self, buffer: &Buffer, device: Ordinal) -> bool {
        matches!(buffer.allocation.memory, Memory::Device { .. })
            && buffer.allocation.device != device
            && !self.state.peers.contains(&device)
    }

    /// `` `x` + 16 (4,000 bytes on device 0)``, `host memory`, and so on.
    pub(crate) fn describe_target(&self, address: Address, target: &Target) -> String {
        let place = |buffer: &Buffer| match address.wrapping_sub(buffer.start()) {
            0 => format!("`{}`", self.name(buffer)),
            offset => format!("`{}` + {}", self.name(buffer), words::grouped(offset)),
        };
        match target {
            Target::Null => "a null pointer".into(),
            Target::Host => "host memory".into(),
            Target::Unknown => "no buffer that the program allocated".into(),
            Target::Freed(buffer) => {
                let freed = buffer.freed.as_ref().map(|freed| self.by(freed));
                format!("{}, already freed {}", place(buffer), freed.unwrap_or_default())
            }
            Target::Live(buffer) => {
                let several = self.state.session.as_ref().is_some_and(|session| session.devices.len() > 1);
                let side = match buffer.allocation.memory {
                    Memory::Pinned => "of pinned host memory".into(),
                    Memory::Managed => "of managed memory".into(),
                    _ if several => format!("on device {}", buffer.allocation.device),
                    _ => "on the device".into(),
                };
                let allocated = self.site_of(&buffer.allocated).map(|site| format!(", allocated {}", site.at()));
                let size = words::bytes(buffer.allocation.bytes);
                format!("{} ({size} {side}{})", place(buffer), allocated.unwrap_or_default())
            }
        }
    }
}
