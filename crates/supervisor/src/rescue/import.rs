//! Makes a program's memory readable in this process. Its own context is dead, but its memory is not.

use super::protocol::Job;
use crate::agent::Agent;
use anyhow::{Context, Result, anyhow, bail};
use culprit_check_abi::Guarded;
use culprit_cuda_abi::types::*;
use culprit_cuda_abi::{Code, Driver, answer};
use culprit_journal::event::{Allocation, Memory};
use culprit_journal::link::Request;
use culprit_os::library::Library;
use culprit_os::{descriptors, files};
use std::collections::HashMap;
use std::ffi::OsStr;

#[derive(Clone, Copy)]
pub enum Source {
    Device {
        context: Handle,
        address: Address,
    },
    /// Host memory, which the program's agent reads for us.
    Program {
        address: Address,
    },
}

pub struct Importer<'a> {
    pub cuda: &'static Driver,
    agent: &'a Agent,
    contexts: HashMap<[u8; 16], Result<(Ordinal, Handle), Code>>,
    /// By the program's handle.
    pools: HashMap<Handle, Handle>,
    /// By the program's address, since many arrays may share a buffer.
    opened: HashMap<Address, Source>,
}

impl<'a> Importer<'a> {
    pub fn new(driver: &OsStr, agent: &'a Agent) -> Result<Self> {
        let library = Library::open(driver)?;
        // SAFETY: this is the driver, and it is never unloaded.
        let cuda = Box::leak(Box::new(unsafe { Driver::new(|name| library.symbol(name)) }));
        Ok(Self { cuda, agent, contexts: HashMap::new(), pools: HashMap::new(), opened: HashMap::new() })
    }

    pub fn read(&self, source: Source, offset: u64, piece: &mut [u8]) -> Result<()> {
        match source {
            // SAFETY: the context is ours, and `piece` has room for what is asked.
            Source::Device { context, address } => unsafe {
                self.cuda.cuCtxSetCurrent(context)?;
                Ok(self.cuda.cuMemcpyDtoH_v2(piece.as_mut_ptr(), address + offset, piece.len())?)
            },
            Source::Program { address } => {
                let copied = self.agent.read_host(address + offset, piece.len() as u64)?;
                files::read_at(&copied, piece, 0).map_err(|_| anyhow!("the program can no longer read it either"))
            }
        }
    }

    pub fn open(&mut self, job: &Job) -> Result<Source> {
        let first = job.parts.first().context("it has no memory")?;
        if matches!(first.memory, Memory::Pinned | Memory::Managed) {
            return Ok(Source::Program { address: first.address });
        }
        if let Some(source) = self.opened.get(&first.address) {
            return Ok(*source);
        }
        let (device, context) = self.enter(job.device)?;
        let access = Access { location: Location::device(device), flags: ACCESS_READ_WRITE };
        let address = match first.memory {
            Memory::Device { token: Some(token) } if let Some(place) = Guarded::from_token(token) => {
                let (address, bytes) = (place.mapping().start, place.mapped_bytes);
                let mapping = Allocation { address, bytes, memory: Memory::Virtual { offset: 0 }, ..first.clone() };
                self.open_virtual(&[mapping], &access).context("its physical memory cannot be shared")?
                    + (first.address - address)
            }
            Memory::Device { token: Some(token) } => {
                // SAFETY: the pointer is to a local.
                let open =
                    |out| unsafe { self.cuda.cuIpcOpenMemHandle_v2(out, ShareToken(token), IPC_LAZY_PEER_ACCESS) };
                answer(open).context("the driver would not open it")?
            }
            Memory::Pool { pool } => {
                self.open_pooled(pool, first.address, &access).context("its memory pool cannot be shared")?
            }
            Memory::Virtual { .. } => {
                self.open_virtual(&job.parts, &access).context("its physical memory cannot be shared")?
            }
            _ => bail!("this kind of memory cannot be shared"),
        };
        Ok(*self.opened.entry(first.address).or_insert(Source::Device { context, address }))
    }

    /// Makes a context on the device current.
    fn enter(&mut self, uuid: [u8; 16]) -> Result<(Ordinal, Handle)> {
        let cuda = self.cuda;
        // SAFETY: the pointers are to locals.
        let start = || unsafe {
            cuda.cuInit(0)?;
            let is_it = |device: &Ordinal| answer(|out| cuda.cuDeviceGetUuid_v2(out, *device)) == Ok(uuid);
            let device = (0..answer(|count| cuda.cuDeviceGetCount(count))?).find(is_it).ok_or(Code::NO_DEVICE)?;
            Ok((device, answer(|context| cuda.cuDevicePrimaryCtxRetain(context, device))?))
        };
        let (device, context) = self.contexts.entry(uuid).or_insert_with(start).map_err(|code| match code {
            Code::OUT_OF_MEMORY => {
                anyhow!("the card has too little free memory for culprit to attach to it (about 550 MiB on an H100)")
            }
            code => anyhow!("culprit could not attach to the card: {code}"),
        })?;
        // SAFETY: the context is ours.
        unsafe { cuda.cuCtxSetCurrent(context) }?;
        Ok((device, context))
    }

    fn open_pooled(&mut self, theirs: Handle, address: Address, access: &Access) -> Result<Address> {
        let cuda = self.cuda;
        if !self.pools.contains_key(&theirs) {
            let shared = self.agent.descriptor(&Request::ExportPool { pool: theirs })?;
            // SAFETY: the descriptor is open, and the pointers are to locals.
            unsafe {
                let (descriptor, kind) = (descriptors::number(&shared), HANDLE_TYPE_FILE_DESCRIPTOR);
                let pool = answer(|pool| cuda.cuMemPoolImportFromShareableHandle(pool, descriptor, kind, 0))?;
                cuda.cuMemPoolSetAccess(pool, access, 1)?;
                self.pools.insert(theirs, pool);
            }
        }
        let token = ShareToken(self.agent.ask(&Request::ExportPointer { address })?.0);
        // SAFETY: the pool is ours, and the pointers are to locals.
        Ok(answer(|out| unsafe { cuda.cuMemPoolImportPointer(out, self.pools[&theirs], &token) })?)
    }

    /// Maps the parts end to end, as the program has them.
    fn open_virtual(&self, parts: &[Allocation], access: &Access) -> Result<Address> {
        let (cuda, bytes) = (self.cuda, parts.iter().map(|part| part.bytes as usize).sum());
        // SAFETY: the range is ours once reserved, each descriptor is open, and the pointers are to locals.
        unsafe {
            let start = answer(|out| cuda.cuMemAddressReserve(out, bytes, 0, 0, 0))?;
            for part in parts {
                let Memory::Virtual { offset } = part.memory else { bail!("its parts are of different kinds") };
                let shared = self.agent.descriptor(&Request::ExportVirtual { address: part.address })?;
                let (descriptor, kind) = (descriptors::number(&shared), HANDLE_TYPE_FILE_DESCRIPTOR);
                let physical = answer(|out| cuda.cuMemImportFromShareableHandle(out, descriptor, kind))?;
                let address = start + (part.address - parts[0].address);
                cuda.cuMemMap(address, part.bytes as usize, offset as usize, physical, 0)?;
            }
            cuda.cuMemSetAccess(start, bytes, access, 1)?;
            Ok(start)
        }
    }
}
