//! Whole messages, with files, between processes.
//!
//! A listener's socket is abstract, so a killed supervisor leaves no file behind. Anyone can reach an abstract socket,
//! so each side checks who the other is.

use super::{files, shared_memory};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::retry_on_intr;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

const MAX_MESSAGE_BYTES: usize = 16 << 10;
const MAX_DESCRIPTORS: usize = 4;

pub struct Channel(pub File);

impl From<File> for Channel {
    fn from(socket: File) -> Self {
        Self(socket)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        let (a, b) = net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        Ok((Self(a.into()), Self(b.into())))
    }

    /// The channel that this process was given as its stdin.
    pub fn from_stdin() -> io::Result<Self> {
        Ok(Self(io::stdin().as_fd().try_clone_to_owned()?.into()))
    }

    /// Connects to a [`Listener`] without ever blocking: its process may be stopped or busy.
    pub fn connect(name: &str) -> io::Result<Self> {
        let socket = socket()?;
        net::connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
        if net::sockopt::socket_peercred(&socket)?.uid != rustix::process::geteuid() {
            return Err(io::Error::other("the supervisor belongs to another user"));
        }
        Ok(Self(socket.into()))
    }

    pub fn send<T: Serialize>(&self, message: &T, files: &[&File]) -> io::Result<()> {
        let descriptors = Vec::from_iter(files.iter().map(AsFd::as_fd));
        let bytes = postcard::to_stdvec(message).map_err(io::Error::other)?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(&descriptors));
        }
        retry_on_intr(|| net::sendmsg(&self.0, &[IoSlice::new(&bytes)], &mut control, SendFlags::NOSIGNAL))?;
        Ok(())
    }

    /// Fails with `TimedOut` when nothing comes in time, and with `UnexpectedEof` when the other side is gone.
    pub fn receive<T: DeserializeOwned>(&self, timeout: Option<Duration>) -> io::Result<(T, Vec<File>)> {
        if self.poll(PollFlags::IN, timeout)?.is_empty() {
            return Err(io::ErrorKind::TimedOut.into());
        }
        let mut bytes = [0; MAX_MESSAGE_BYTES];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC;
        let length =
            retry_on_intr(|| net::recvmsg(&self.0, &mut [IoSliceMut::new(&mut bytes)], &mut control, flags))?.bytes;
        if length == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut descriptors = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(received) = message {
                descriptors.extend(received.map(File::from));
            }
        }
        Ok((postcard::from_bytes(&bytes[..length]).map_err(io::Error::other)?, descriptors))
    }

    /// Waits until a message has come, or the other side has gone. False if neither happens in time.
    pub fn has_news_within(&self, timeout: Option<Duration>) -> bool {
        !self.poll(PollFlags::IN, timeout).is_ok_and(|events| events.is_empty())
    }

    /// Sends a message of any size, in a file.
    pub fn send_large<T: Serialize>(&self, message: &T) -> io::Result<()> {
        let bytes = postcard::to_stdvec(message).map_err(io::Error::other)?;
        let mut file = shared_memory::sized("culprit-message", bytes.len() as u64)?;
        file.write_all(&bytes)?;
        self.send(&1u8, &[&file])
    }

    pub fn receive_large<T: DeserializeOwned>(&self, timeout: Option<Duration>) -> io::Result<T> {
        let file = self.receive::<u8>(timeout)?.1.pop().ok_or(io::ErrorKind::InvalidData)?;
        postcard::from_bytes(&files::read_all(&file)?).map_err(io::Error::other)
    }

    /// Ends the conversation for both sides, also for a thread that is waiting on this one.
    pub fn close(&self) {
        let _ = net::shutdown(&self.0, net::Shutdown::Both);
    }

    /// Wakes the other side, which receives a `u8`. Never blocks, and may be called from a signal handler.
    pub fn ring(&self) {
        let _ = net::send(&self.0, &[1], SendFlags::NOSIGNAL | SendFlags::DONTWAIT);
    }

    /// Waits up to `timeout` for the other side to go away. May be called from a signal handler.
    pub fn closes_within(&self, timeout: Duration) -> bool {
        self.poll(PollFlags::empty(), Some(timeout)).is_ok_and(|events| !events.is_empty())
    }

    fn poll(&self, events: PollFlags, timeout: Option<Duration>) -> rustix::io::Result<PollFlags> {
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        let mut watched = [PollFd::from_borrowed_fd(self.0.as_fd(), events)];
        retry_on_intr(|| rustix::event::poll(&mut watched, timeout.as_ref()))?;
        Ok(watched[0].revents())
    }
}

pub struct Listener(OwnedFd);

impl Listener {
    pub fn bind(name: &str) -> io::Result<Self> {
        let socket = socket()?;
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
                return Ok(Some((Channel(socket.into()), peer.pid.as_raw_nonzero().get() as u32)));
            }
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn socket() -> io::Result<OwnedFd> {
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?)
}

/// Sleeps until one of these channels, listeners or queues of signals has something, or the time is up.
pub fn wait_for_any(sources: &[&dyn AsFd], timeout: Option<Duration>) {
    let mut watched = Vec::from_iter(sources.iter().map(|source| PollFd::new(source, PollFlags::IN)));
    let _ = rustix::event::poll(&mut watched, timeout.and_then(|timeout| timeout.try_into().ok()).as_ref());
}
