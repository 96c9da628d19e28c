//! Shows the buffers that the program and its libraries give to their usual reads and writes of files and sockets. A
//! system call that is given a closed page fails instead of trapping.

use super::hooks::{Arguments, Hooks, hooks};
use super::pages;
use std::ops::Range;
use std::sync::OnceLock;

/// What is told of each call. It may be called in a signal handler.
pub struct Observer {
    /// Gives a mark if the buffer is of interest. Only then do the other two hear of it.
    pub before: fn(&Range<u64>) -> Option<u64>,
    /// With the bytes that the call has used, whether it wrote them, and the mark.
    pub used: fn(Range<u64>, bool, u64),
    pub after: fn(&Range<u64>),
}

static OBSERVER: OnceLock<Observer> = OnceLock::new();

/// Call this again whenever more libraries may have been loaded.
pub fn watch(observer: Observer) {
    static HOOKS: Hooks = Hooks::new(|| {
        hooks! {
            c"read" c"pread" c"pread64" c"__read_chk" c"__pread_chk" c"__pread64_chk" c"recv" c"recvfrom"
            c"__recv_chk" c"__recvfrom_chk" => |it, real| one(it[1], [it[2], 1], true, || real(it));
            c"write" c"pwrite" c"pwrite64" c"send" c"sendto" => |it, real| one(it[1], [it[2], 1], false, || real(it));
            c"getrandom" => |it, real| one(it[0], [it[1], 1], true, || real(it));
            c"fread" c"fread_unlocked" => |it, real| one(it[0], [it[2], it[1]], true, || real(it));
            c"__fread_chk" c"__fread_unlocked_chk" => |it, real| one(it[0], [it[3], it[2]], true, || real(it));
            c"fwrite" c"fwrite_unlocked" => |it, real| one(it[0], [it[2], it[1]], false, || real(it));
            c"readv" c"preadv" c"preadv64" c"preadv2" c"preadv64v2" => |it, real| list(it, true, &|| real(it));
            c"writev" c"pwritev" c"pwritev64" c"pwritev2" c"pwritev64v2" => |it, real| list(it, false, &|| real(it));
            c"recvmsg" => |it, real| message(it[1], true, &|| real(it));
            c"sendmsg" => |it, real| message(it[1], false, &|| real(it));
        }
    });
    OBSERVER.get_or_init(|| observer);
    HOOKS.install();
}

/// A buffer that the observer has taken an interest in. A thread that is cancelled drops it too.
struct Shown(Range<u64>, &'static Observer, u64);

impl Shown {
    fn new(start: u64, bytes: u64) -> Option<Self> {
        let (range, observer) = (start..start.saturating_add(bytes), OBSERVER.get()?);
        super::process::keeping_errno(|| (observer.before)(&range)).map(|mark| Self(range, observer, mark))
    }

    fn used(&self, bytes: u64, is_written: bool) {
        let range = self.0.start..self.0.end.min(self.0.start.saturating_add(bytes));
        if !range.is_empty() {
            super::process::keeping_errno(|| (self.1.used)(range, is_written, self.2));
        }
    }
}

impl Drop for Shown {
    fn drop(&mut self) {
        super::process::keeping_errno(|| (self.1.after)(&self.0));
    }
}

/// For a call that is given `count` items of `size` bytes, and says how many it has used.
fn one(start: u64, [count, size]: [u64; 2], is_written: bool, call: impl FnOnce() -> i64) -> i64 {
    let (shown, result) = (Shown::new(start, count.saturating_mul(size)), call());
    shown.inspect(|shown| shown.used((result.max(0) as u64).saturating_mul(size), is_written));
    result
}

fn list([_, parts, count, ..]: Arguments, is_written: bool, call: &dyn Fn() -> i64) -> i64 {
    several(parts, (count as i32).into(), is_written, call)
}

fn message(header: u64, is_written: bool, call: &dyn Fn() -> i64) -> i64 {
    match pair_at(header.wrapping_add(std::mem::offset_of!(libc::msghdr, msg_iov) as u64)) {
        Some([parts, count]) => several(parts, count as i64, is_written, call),
        None => call(),
    }
}

/// A bad address is the system call's to refuse.
fn pair_at(address: u64) -> Option<[u64; 2]> {
    let mut bytes = [0; 16];
    let is_read = super::process::keeping_errno(|| pages::read(address, &mut bytes));
    is_read.then(|| [0, 1].map(|index| u64::from_ne_bytes(bytes.as_chunks().0[index])))
}

/// `parts` is a list of `iovec`s. Nothing is allocated unless one of them is of interest.
fn several(parts: u64, count: i64, is_written: bool, call: &dyn Fn() -> i64) -> i64 {
    let (mut all, mut before) = (Vec::new(), 0u64);
    let places = (0..count.min(libc::UIO_MAXIOV.into())).map(|index| parts.wrapping_add(index as u64 * 16));
    for [start, bytes] in places.map_while(pair_at) {
        all.extend(Shown::new(start, bytes).map(|shown| (before, shown)));
        before = before.saturating_add(bytes);
    }
    let result = call();
    all.iter().for_each(|(before, shown)| shown.used((result.max(0) as u64).saturating_sub(*before), is_written));
    result
}
