//! Work for the device, and the streams, events and graphs that order it.

pub mod attributes;
pub mod capture;
pub mod conditional;
pub mod event;
pub mod executable;
pub mod graph;
pub mod node;
pub mod objects;
pub mod queue;
pub mod stream;
pub mod values;
mod workers;

use crate::host_order::call_program;
use crate::memory::copy::Transfer;
use crate::memory::fill::Fill;
use crate::memory::graph::Allocation;
use crate::memory::shared_event::SharedEvent;
use crate::{Launch, Result};
use conditional::Conditional;
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::{Address, Handle};
use std::sync::{Arc, OnceLock};
use std::time::Instant;
use values::Condition;

/// One operation in a stream, or one node of a graph.
#[derive(Clone)]
pub enum Work {
    Kernel(Arc<Launch>),
    Copy(Transfer),
    Fill(Fill),
    /// `cuStreamWriteValue32` and its kin, which unlike a memset need no multiprocessor.
    Write(Fill),
    Await(Condition),
    Host(HostCall),
    Callback(Callback),
    /// Notes the time for an event.
    Timestamp(Arc<OnceLock<Instant>>),
    /// Tells other processes that this record of an event has been reached.
    Signal(Arc<SharedEvent>, u64),
    /// Waits for that.
    AwaitSignal(Arc<SharedEvent>, u64),
    /// A conditional node, which puts other work in its own place.
    Branch(Arc<Conditional<Vec<Work>>>),
    Free(Address),
    /// Keeps alive what earlier work uses.
    Keep {
        _resource: Arc<dyn Send + Sync>,
    },
    /// Only orders other work.
    Nothing,

    // The rest are found only in graphs, and have their effect when one is launched.
    Child(Handle),
    Conditional(Arc<Conditional<Handle>>),
    Record(Handle),
    WaitFor(Handle),
    Allocate(Arc<Allocation>),
    Release(Address),
}

/// A function for `cuLaunchHostFunc`, laid out as `CUDA_HOST_NODE_PARAMS`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct HostCall {
    function: extern "C" fn(user: usize),
    user: usize,
}

/// A function for `cuStreamAddCallback`.
#[derive(Clone, Copy)]
pub struct Callback {
    function: extern "C" fn(stream: Handle, status: Code, user: usize),
    /// As the program named it.
    stream: Handle,
    user: usize,
}

impl HostCall {
    fn new(function: Option<extern "C" fn(usize)>, user: usize) -> Result<Self> {
        Ok(Self { function: function.ok_or(Code::INVALID_VALUE)?, user })
    }

    fn call(self) {
        call_program(|| (self.function)(self.user));
    }
}

impl Callback {
    fn call(self, status: Code) {
        call_program(|| (self.function)(self.stream, status, self.user));
    }
}
