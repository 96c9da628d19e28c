//! How a process finds the supervisor, and what the supervisor may ask of it.
//!
//! The socket is abstract, so a killed supervisor leaves no file behind. Anyone can reach an abstract socket, so each
//! side checks who the other is.

use crate::Channel;
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::{Address, Handle};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use serde::{Deserialize, Serialize};
use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

/// Holds the name of the supervisor's socket.
pub const SOCKET_VARIABLE: &str = "CULPRIT_SOCKET";
/// Set when the interposer should use markers instead of core dumps.
pub const NO_DUMP_VARIABLE: &str = "CULPRIT_NO_CORE_DUMP";
/// Holds the path of a file through which a process can reach the supervisor when it has no journal.
pub const INBOX_VARIABLE: &str = "CULPRIT_INBOX";
/// The name under which the interposer needs the real driver.
pub const DRIVER_ALIAS: &str = "libculprit-driver.so";
/// How long a process works on a [`Request::ArrayScan`] at most.
pub const LONGEST_ARRAY_SCAN: Duration = Duration::from_secs(30);

/// A process's first message. It carries the journal, the file for a core dump, a channel for [`Request`]s, and
/// one for [`InstrumentRequest`](crate::instrumenter::InstrumentRequest)s.
/// After it the socket carries only wake-ups, and its closing tells either side that the other is gone.
#[derive(Debug, Serialize, Deserialize)]
pub struct Hello {
    pub rank: Option<u32>,
}

/// What only the process itself can do. Sent with a number that the [`Reply`] repeats.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Puts off the signals that would end the process, until the supervisor releases it.
    Hold,
    /// Looks for a sticky error, without waiting for the GPU.
    Probe,
    /// Has the interpreter record the arrays in its variables. Fails if it did not in time.
    ArrayScan,
    /// The reply carries a file with as much of this host memory as could be read.
    ReadHost { address: Address, bytes: u64 },
    /// Succeeds if the driver knows the address.
    Identify { address: Address },
    /// The reply carries the pool's descriptor.
    ExportPool { pool: Handle },
    /// The reply holds a token for a pointer from a pool that has been exported.
    ExportPointer { address: Address },
    /// The reply carries the descriptor of the physical memory mapped at this address.
    ExportVirtual { address: Address },
    /// Records what each thread is doing. The reply's first word is not zero if SIGQUIT ends the process.
    Threads,
    /// The reply carries a file with the images that hold the kernel's PTX, each after its size, if they are known.
    Images { kernel: Handle },
    /// One step of a snapshot.
    Snapshot(crate::snapshot::Step),
}

pub type Reply = Result<[u64; 8], Code>;

pub struct Listener(OwnedFd);

impl Listener {
    pub fn bind(name: &str) -> io::Result<Self> {
        let socket = socket(SocketFlags::NONBLOCK)?;
        net::bind(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
        net::listen(&socket, 4096)?;
        Ok(Self(socket))
    }

    /// The next waiting process of ours, with its id, if there is one.
    pub fn accept(&self) -> io::Result<Option<(Channel, u32)>> {
        loop {
            let socket = match net::accept_with(&self.0, SocketFlags::CLOEXEC) {
                Ok(socket) => socket,
                Err(rustix::io::Errno::AGAIN) => return Ok(None),
                Err(error) => return Err(error.into()),
            };
            let peer = net::sockopt::socket_peercred(&socket)?;
            if peer.uid == rustix::process::geteuid() {
                return Ok(Some((Channel(socket), peer.pid.as_raw_nonzero().get() as u32)));
            }
        }
    }
}

impl std::os::fd::AsFd for Listener {
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Connects without ever blocking: the supervisor may be stopped or busy.
pub fn connect(name: &str) -> io::Result<Channel> {
    let socket = socket(SocketFlags::NONBLOCK)?;
    net::connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
    if net::sockopt::socket_peercred(&socket)?.uid != rustix::process::geteuid() {
        return Err(io::Error::other("the supervisor belongs to another user"));
    }
    Ok(Channel(socket))
}

fn socket(flags: SocketFlags) -> io::Result<OwnedFd> {
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags | SocketFlags::CLOEXEC, None)?)
}
