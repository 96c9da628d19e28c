//! Where the calls of each role take the arguments that several parts of culprit read. Launches, copies and fills have
//! decoders of their own.

use crate::{Call, Role};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Argument {
    Address,
    Bytes,
    Context,
    Device,
    Event,
    /// A graph that has been instantiated.
    Executable,
    Graph,
    Image,
    Module,
    Pool,
    Stream,
    /// One that only the role's own hook reads, such as the place for a result.
    Unnamed,
}

impl Call {
    pub fn position(self, argument: Argument) -> Option<usize> {
        use Argument::*;
        use Role::*;
        let all: &[Argument] = match self.role() {
            DestroyContext | WaitGivenContext => &[Context],
            ReleasePrimary | ResetPrimary => &[Device],
            Alloc | AllocManaged | AllocHost | CreatePhysical => &[Unnamed, Bytes],
            AllocAsync => &[Unnamed, Bytes, Stream],
            AllocFromPool => &[Unnamed, Bytes, Pool, Stream],
            RegisterHost | Map | Unmap => &[Address, Bytes],
            Free | FreeHost | CloseImport => &[Address],
            FreeAsync => &[Address, Stream],
            DestroyPool | ConfigurePool | ReadPool => &[Pool],
            Fill8 => &[Address, Unnamed, Bytes],
            LoadImage => &[Unnamed, Image],
            Unload => &[Module],
            GetFunction => &[Unnamed, Module],
            GetVariable => &[Unnamed, Unnamed, Module],
            Instantiate => &[Unnamed, Graph],
            UpdateGraph => &[Executable, Graph],
            UpdateKernelNode | DestroyGraph => &[Executable],
            LaunchGraph => &[Executable, Stream],
            BeginCapture | EndCapture | BeginGraphicsCapture | EndGraphicsCapture | WaitStream => &[Stream],
            WaitEvent => &[Event],
            RecordEvent => &[Event, Stream],
            _ => &[],
        };
        all.iter().position(|it| *it == argument)
    }
}
