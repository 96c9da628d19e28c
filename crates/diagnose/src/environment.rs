//! What a diagnosis may ask of the world outside the journal.

use culprit_images::fatbin::{Architecture, Kind};
use culprit_images::host::{CallOrdinal, HostFrame};
use culprit_journal::event::{Device, Launch, Object};
use culprit_journal::host_checks::NamedVariable;
use culprit_stream_order::{Aim, Footprint};
use std::rc::Rc;

/// Every answer may be "nothing", as it is for a core dump from another machine.
pub trait Environment {
    /// The frames, innermost first, of the call that returns to this run-time address.
    fn frames(&self, _object: &Object, _return_address: u64) -> Vec<HostFrame> {
        Vec::new()
    }

    /// Return addresses for the functions that led from that call to the symbol `callee`, and left no frame.
    fn tail_calls(&self, _object: &Object, _return_address: u64, _callee: &str) -> Vec<u64> {
        Vec::new()
    }

    fn call_ordinal(&self, _object: &Object, _return_address: u64) -> Option<CallOrdinal> {
        None
    }

    /// The name of the host's variable at this run-time address.
    fn variable_at(&self, _object: &Object, _address: u64) -> Option<String> {
        None
    }

    fn source(&self, _path: &str) -> Option<Rc<str>> {
        None
    }

    /// The Python package that this file was installed with, wherever that was.
    fn package<'f>(&self, _file: &'f str) -> Option<&'f str> {
        None
    }

    /// Whether the process can read this address on the host.
    fn is_host_memory(&self, _address: u64) -> bool {
        false
    }

    /// Whether the driver knows this address now. It knows some memory that the journal never hears of.
    fn driver_knows(&self, _address: u64) -> bool {
        false
    }

    fn code(&self, _source: CodeSource) -> Vec<Code> {
        Vec::new()
    }

    /// What a launch of the kernel with this mangled name touches, if it has PTX.
    fn footprint(&self, _kernel: &str, _: &Launch, _: &[NamedVariable], _: Option<Aim>) -> Option<Footprint> {
        None
    }

    /// Whether that kernel has a volatile access, or one of the whole system's scope, by which to talk to the host.
    fn may_signal(&self, _kernel: &str, _: &Launch) -> bool {
        false
    }

    /// The other processes that hold memory on the device.
    fn other_users(&self, _device: &Device) -> Vec<GpuUser> {
        Vec::new()
    }
}

pub enum CodeSource<'a> {
    /// A module's image at this address in the process.
    Memory(u64),
    File(&'a str),
    /// All the fatbins of an executable or library.
    Object(&'a Object),
}

/// One form in which a module holds its kernels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Code {
    pub kind: Kind,
    pub architecture: Architecture,
    pub ptx_version: Option<(u32, u32)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GpuUser {
    pub pid: u32,
    pub name: Option<String>,
    pub bytes: u64,
}
