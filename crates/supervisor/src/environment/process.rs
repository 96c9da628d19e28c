//! A process as it is now, while it waits for us.

use super::nvml;
use crate::agent::Agent;
use crate::instrumenter::Footprints;
use culprit_cuda_abi::image::{FATBIN_MAGIC, WRAPPER_MAGIC};
use culprit_diagnose::{Code, CodeSource, Environment, GpuUser, ProcessState};
use culprit_images::fatbin;
use culprit_images::host::{CallOrdinal, HostFrame};
use culprit_journal::event::{Device, Launch, Object};
use culprit_journal::host_checks::NamedVariable;
use culprit_journal::link::Request;
use culprit_os::process::{Mapping, mappings};
use culprit_os::sync::Mutex;
use culprit_sources::Files;
use culprit_stream_order::{Aim, Footprint};
use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

/// A fatbin's size is in its header. This is enough of a cubin or of PTX to tell its target.
const IMAGE_START: u64 = 1 << 20;
const LARGEST_IMAGE: u64 = 256 << 20;

pub struct LiveEnvironment<'a> {
    pub files: &'a Files,
    pub footprints: &'a Footprints,
    pub agent: &'a Agent,
    pub pid: u32,
    pub readable: OnceCell<Vec<Range<u64>>>,
    pub last_readable: &'a Mutex<Vec<Range<u64>>>,
    pub known: RefCell<HashMap<u64, bool>>,
}

impl LiveEnvironment<'_> {
    /// Every address that a kernel may be able to use. The driver keeps the addresses of the GPU's memory from the host
    /// by mapping them without access, so whatever the host can read is not the GPU's, unless it is a buffer.
    pub fn device_ranges(&self, state: &ProcessState) -> Vec<Range<u64>> {
        let Ok(maps) = mappings(self.pid) else { return vec![0..1 << 48; 1] };
        let reaches_host = state.main_device().is_some_and(|device| device.reaches_host_memory);
        let usable = maps.into_iter().filter(|mapping| reaches_host || !mapping.is_hosts());
        usable.map(|mapping| mapping.range).chain(state.live_ranges()).collect()
    }

    /// What the driver may have given the GPU's memory.
    pub fn reserved_memory(&self) -> Vec<Range<u64>> {
        ranges(mappings(self.pid).unwrap_or_default(), false)
    }

    pub fn host_memory(&self) -> &[Range<u64>] {
        self.readable.get_or_init(|| {
            let maps = mappings(self.pid).unwrap_or_default();
            let mut last = self.last_readable.lock();
            if !maps.is_empty() {
                *last = ranges(maps, true);
            }
            last.clone()
        })
    }

    fn read(&self, address: u64, bytes: u64) -> Option<Vec<u8>> {
        culprit_os::files::read_all(&self.agent.read_host(address, bytes).ok()?).ok()
    }

    fn image(&self, address: u64) -> Option<Vec<u8>> {
        let second_word = |bytes: &[u8]| Some(u64::from_le_bytes(*bytes.get(8..)?.first_chunk()?));
        let start = self.read(address, 16)?;
        let address = if start.starts_with(&WRAPPER_MAGIC) { second_word(&start)? } else { address };
        let start = self.read(address, IMAGE_START)?;
        if start.starts_with(&FATBIN_MAGIC) {
            return self.read(address, second_word(&start)?.min(LARGEST_IMAGE) + 16);
        }
        Some(start)
    }
}

fn ranges(all: Vec<Mapping>, are_hosts: bool) -> Vec<Range<u64>> {
    all.into_iter().filter(|mapping| mapping.is_hosts() == are_hosts).map(|mapping| mapping.range).collect()
}

impl Environment for LiveEnvironment<'_> {
    fn frames(&self, object: &Object, return_address: u64) -> Vec<HostFrame> {
        self.files.frames(object, return_address)
    }

    fn tail_calls(&self, object: &Object, return_address: u64, callee: &str) -> Vec<u64> {
        self.files.tail_calls(object, return_address, callee)
    }

    fn variable_at(&self, object: &Object, address: u64) -> Option<String> {
        self.files.variable_at(object, address)
    }

    fn call_ordinal(&self, object: &Object, return_address: u64) -> Option<CallOrdinal> {
        self.files.call_ordinal(object, return_address)
    }

    fn package<'f>(&self, file: &'f str) -> Option<&'f str> {
        self.files.package(file)
    }

    fn source(&self, path: &str) -> Option<Rc<str>> {
        self.files.source(path)
    }

    fn is_host_memory(&self, address: u64) -> bool {
        let ranges = self.host_memory();
        ranges.get(ranges.partition_point(|range| range.end <= address)).is_some_and(|range| range.contains(&address))
    }

    fn driver_knows(&self, address: u64) -> bool {
        let ask = || self.agent.ask(&Request::Identify { address }).is_ok();
        *self.known.borrow_mut().entry(address).or_insert_with(ask)
    }

    fn code(&self, source: CodeSource) -> Vec<Code> {
        let CodeSource::Memory(address) = source else { return self.files.code(source) };
        let describe = |image: Vec<u8>| fatbin::entries(&image).ok().map(culprit_sources::describe);
        self.image(address).and_then(describe).unwrap_or_default()
    }

    fn footprint(&self, name: &str, launch: &Launch, named: &[NamedVariable], aim: Option<Aim>) -> Option<Footprint> {
        self.footprints.of(name, launch, named, aim)
    }

    fn may_signal(&self, name: &str, launch: &Launch) -> bool {
        self.footprints.may_signal(name, launch)
    }

    fn other_users(&self, device: &Device) -> Vec<GpuUser> {
        let mut users = nvml::users(device.uuid).unwrap_or_default();
        // In a container the ids may be the host's, and then this process cannot be told from the others.
        match users.iter().position(|user| user.pid == self.pid) {
            Some(own) => _ = users.swap_remove(own),
            None => users.clear(),
        }
        users
    }
}
