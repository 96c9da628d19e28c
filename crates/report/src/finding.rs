//! One thing that went wrong, as every output format shows it.

use crate::remark::{self, Remark, Remarks, TopicEntry};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

macro_rules! open_enum {
    ($(#[doc = $doc:literal])* $name:ident { $($variant:ident = $text:literal,)+ }) => {
        $(#[doc = $doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(from = "String", into = "String")]
        pub enum $name {
            $($variant,)+
            /// From a later version of culprit.
            Other(String),
        }

        impl $name {
            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$variant => $text,)+
                    Self::Other(text) => text,
                }
            }
        }

        #[cfg(test)]
        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                $crate::schema::open_string(&[$($doc),*], &[$($text),+])
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                match text.as_str() {
                    $($text => Self::$variant,)+
                    _ => Self::Other(text),
                }
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> Self {
                value.as_str().to_owned()
            }
        }
    };
}

open_enum!(Kind {
    OutOfBounds = "out-of-bounds",
    UseAfterFree = "use-after-free",
    NullPointer = "null-pointer",
    HostPointer = "host-pointer",
    WrongDevice = "wrong-device",
    Misaligned = "misaligned",
    IllegalAccess = "illegal-access",
    StackOverflow = "stack-overflow",
    DeviceAssert = "device-assert",
    KernelFault = "kernel-fault",
    HeapExhausted = "heap-exhausted",
    HeapLeak = "heap-leak",
    PoolExhausted = "pool-exhausted",
    OutOfMemory = "out-of-memory",
    InvalidLaunch = "invalid-launch",
    InvalidCopy = "invalid-copy",
    InvalidFree = "invalid-free",
    ApiError = "api-error",
    ManagedAccess = "managed-access",
    DataRace = "data-race",
    UninitializedRead = "uninitialized-read",
    BarrierDivergence = "barrier-divergence",
    NonFinite = "non-finite",
    Runaway = "runaway",
Leak = "leak",
    Hang = "hang",
    HostCrash = "host-crash",
    Watchdog = "watchdog",
    Hardware = "hardware",
    Setup = "setup",
});

open_enum!(
    /// An error fails a CI job, so it is certain that something went wrong.
    Severity { Error = "error", Warning = "warning", }
);

open_enum!(
    /// How the finding's kind and subject are known.
    Evidence { Observed = "observed", Replayed = "replayed", Inferred = "inferred", }
);

open_enum!(
    /// Whether a pointer was one of the launch's arguments, or a row of one.
    PointerOrigin { Argument = "argument", DeviceHeap = "device-heap", Unknown = "unknown", }
);

/// Declares a struct whose empty fields are left out of the JSON, and may be missing from it.
macro_rules! sparse {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        #[serde(default)]
        pub struct $name {
            $($(#[$field_doc])* #[serde(skip_serializing_if = "is_default")] pub $field: $type,)+
        }
    };
}

pub(crate) use open_enum;
pub(crate) use sparse;

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "Finding"))]
#[serde(remote = "Self")]
pub struct Finding {
    pub kind: Kind,
    pub severity: Severity,
    pub evidence: Evidence,
    pub message: String,
    #[serde(default)]
    pub help: Remarks,
    /// What the notes and the help are about.
    // It is filled only on the way to JSON and back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    topics: Vec<TopicEntry>,
    #[serde(flatten)]
    pub details: Details,
    /// From a later version of culprit.
    #[serde(flatten)]
    pub unknown: serde_json::Map<String, serde_json::Value>,
}

impl Serialize for Finding {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let topics = remark::list_topics(&self.details.notes, &self.help);
        Self::serialize(&Self { topics, ..self.clone() }, serializer)
    }
}

impl<'de> Deserialize<'de> for Finding {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut finding = Self::deserialize(deserializer)?;
        remark::restore_topics(std::mem::take(&mut finding.topics), &mut finding.details.notes, &mut finding.help);
        Ok(finding)
    }
}

impl Finding {
    /// An observed error.
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        let (severity, evidence) = (Severity::Error, Evidence::Observed);
        let (help, topics, details, unknown) = Default::default();
        Self { kind, severity, evidence, message: message.into(), help, topics, details, unknown }
    }

    /// What follows the name of the library that its kernel belongs to. A race that is only a warning may be that library's own.
    pub(crate) fn about_library(&self) -> &'static str {
        let may_be_its_own = self.kind == Kind::DataRace && self.severity == Severity::Warning;
        if may_be_its_own { "" } else { ": look at what your code gave it" }
    }

    pub fn inferred(self) -> Self {
        Self { evidence: Evidence::Inferred, ..self }
    }

    pub fn warning(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }

    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.details.label = label.into();
        self
    }

    pub fn help(mut self, help: impl Into<Remark>) -> Self {
        self.help.push(help);
        self
    }

    pub fn note(mut self, note: impl Into<Remark>) -> Self {
        self.details.notes.push(note);
        self
    }
}

sparse!(
    /// What a finding may know beyond its message.
    Details {
        process: Option<Process>,
        kernel: Option<Kernel>,
        operator: Option<crate::Operator>,
        /// The line that the user should look at first.
        location: Option<Site>,
        buffer: Option<Buffer>,
        access: Option<Access>,
        /// The data that the bad address or value was computed from, the nearest first.
        came_from: Vec<crate::Datum>,
        /// The same element of other arrays, where that is far from the rest too.
        beside: Vec<crate::Datum>,
        block: Option<[u32; 3]>,
        thread: Option<[u32; 3]>,
/// Of a framework's parallel loop, counted from 0.
iteration: Option<u64>,
/// Later errors that have the same line and buffer, or that may follow from the same data.
later: Vec<Effect>,
        /// What happened at `location`, in a few words.
        label: String,
        /// `location` is only the start of the loop in which it happened.
        in_loop: bool,
        /// The calls that led to `location`, innermost first: on the device for a fault, else on the host.
        stack: Vec<Site>,
        /// What the GPU itself objected to.
        exception: Option<String>,
        assertion: Option<String>,
        /// The signal that ended the process, such as `SIGSEGV`.
        signal: Option<String>,
        /// Where a null pointer came from.
        pointer_origin: Option<PointerOrigin>,
        /// The launch at fault, when the evidence points to one.
        launch: Option<Launch>,
        /// The launches that may be at fault, when it does not.
        candidates: Vec<Launch>,
        /// The call that failed.
        call: Option<Call>,
        /// The innocent call in which a fault surfaced.
        surfaced: Option<Call>,
        /// What the GPU was given before, oldest first.
        history: Vec<Activity>,
        notes: Remarks,
        /// How often it happened, when more than once.
        count: Option<u64>,
        /// When it was found, in seconds since 1970.
        time: Option<f64>,
        /// The program might have coped with it: it is an error only because the program then failed.
        survivable: bool,
        /// The other ranks that had this same finding.
        also_in: Vec<Process>,
        /// What other ranks went through because of it.
        echoes: Vec<crate::job::Echo>,
        /// What the host's threads were doing during a hang.
        threads: Vec<Thread>,
        /// What may last have written each of the launch's buffers.
        writers: Vec<Writer>,
        /// The arrays that went bad from one snapshot to the next, the earliest first.
        changes: Vec<Change>,
        /// The file in the case from which `culprit replay` runs its launch again.
        replay: Option<String>,
    }
);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Process {
    pub host: String,
    pub pid: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
}

sparse!(Kernel {
    /// Demangled, without template arguments or parameters.
    name: String,
    signature: String,
    /// The library that the kernel belongs to, unless it is the user's own.
    library: Option<String>,
});

sparse!(
    /// A place in host or device code, as far as the program's debug information tells.
    Site {
        file: Option<String>,
        line: Option<u32>,
        function: Option<String>,
        /// The executable or library, given when there is no line.
        object: Option<String>,
        /// The line's text, so that a case shows it on any machine.
        source: Option<String>,
        /// Whether this function was inlined into the next frame.
        inlined: bool,
    }
);

sparse!(Buffer {
    name: String,
    bytes: u64,
    address: String,
    allocated: Option<Site>,
    freed: Option<Site>,
});

sparse!(Access {
    /// Where among the launch's argument bytes the pointer was, if the address was computed from an argument.
    argument_offset: Option<u32>,
    /// From the buffer's start.
    offset: Option<i64>,
    /// Along each axis, when a framework's own check gives it.
    index: Vec<i64>,
    bytes: Option<u64>,
    /// `read`, `write` or `atomic`.
    operation: String,
    address: Option<String>,
});

sparse!(Launch {
    kernel: String,
    /// Counts this kernel's launches in this process, from 1. For a kernel in a graph, counts the graph's.
    number: Option<u64>,
    /// The launch is one loop of a framework's kernel, whose calls `number` counts.
is_call: bool,
/// When launches from `number` to this one are alike, and it could be any of them.
    last_number: Option<u64>,
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    stream: String,
    arguments: Vec<Argument>,
    /// The host line that made the launch, or that put it in the graph.
    location: Option<Site>,
    stack: Vec<Site>,
    graph: Option<Graph>,
});

sparse!(Graph {
    /// The host line that launched the graph.
    location: Option<Site>,
});

sparse!(Argument {
    name: String,
    #[serde(rename = "type")]
    type_name: String,
    value: String,
    /// The buffer that the value points into, and how far in.
    buffer: Option<String>,
    offset: Option<u64>,
    /// What the value is, in words.
    meaning: String,
});

impl Argument {
    /// One whose name is unknown goes by its position: `#2`.
    pub fn known_name(&self) -> Option<&str> {
        (!self.name.starts_with('#')).then_some(&self.name)
    }
}

sparse!(Call {
    /// As the program spells it. Empty for the wait that culprit makes when the program exits.
    name: String,
    error: Option<CallError>,
    location: Option<Site>,
    /// "the second", when there is no line and the function makes this call several times.
    ordinal: Option<String>,
    /// The library that made the call, unless the user's code did.
    library: Option<String>,
});

sparse!(
    /// An error as the program's own API, runtime or driver, gives it.
    CallError { name: String, code: u32, text: String, }
);

sparse!(Effect { message: String, location: Option<Site>, });

sparse!(Activity { what: String, location: Option<Site>, count: Option<u64>, });

sparse!(Thread {
    id: u32,
    name: String,
    /// The CUDA call that it is in.
    call: Option<Call>,
    stack: Vec<Site>,
});

sparse!(Writer { buffer: String, what: String, kernel: Option<String>, location: Option<Site>, });

sparse!(Change {
    array: String,
    /// `non-finite` or `range`, or `runaway` if `--watch` saw it, which gives no snapshots.
    what: String,
    last_good: String,
    /// The first snapshot that shows it, unless only the arrays at the end do.
    snapshot: Option<String>,
});
