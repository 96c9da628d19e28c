//! A program on one device.

use crate::address::FUNCTIONS;
use crate::code::Routine;
use crate::program::{FunctionId, Symbol};
use crate::{Fault, Host, KernelId, LoadError, Memory, Program, Stop, Variable, Vectors, decode, machine};
use culprit_ptx::{Datum, Type};
use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

/// One run of a kernel. The caller has checked it against the device's limits.
#[derive(Clone, Copy, Debug)]
pub struct Launch<'a> {
    pub kernel: KernelId,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared_bytes: u32,
    /// Laid out as [`Kernel::parameters`](crate::Kernel::parameters) says. Missing bytes read as zero.
    pub arguments: &'a [u8],
    /// Whether `grid.sync()` works. The engine provides its workspace.
    pub cooperative: bool,
}

/// A launch that a kernel has made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Child {
    pub kernel: KernelId,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared_bytes: u32,
    pub arguments: Vec<u8>,
}

/// A function is decoded once for each kernel that calls it, because each kernel lays out shared memory its own way.
type Routines = Box<[OnceLock<Box<Routine>>]>;

/// A program whose variables have addresses.
pub struct Module {
    program: Arc<Program>,
    addresses: Vec<u64>,
    first_function: u64,
    pub(crate) vectors: Vectors,
    routines: Vec<OnceLock<Routines>>,
}

/// What an indirect call's address turned out to be.
pub(crate) enum Pointee {
    Function(FunctionId),
    OtherModule,
    Nothing,
}

impl Module {
    /// `addresses` gives each of [`Program::variables`] its place in zero-filled, writable device memory, where this
    /// writes the initial values.
    pub fn load(program: Arc<Program>, addresses: Vec<u64>, memory: &dyn Memory) -> Result<Self, LoadError> {
        if addresses.len() != program.variables().len() {
            return Err(LoadError("each variable needs one address".into()));
        }
        // The tag depends on the program alone, so that saved function pointers still work in a replay.
        let tag = program.texts.iter().fold(0, |tag, text| (tag * 31 + text.source.len() as u64) % 65_521);
        let routines = program.kernels().iter().map(|_| OnceLock::new()).collect();
        let module =
            Self { program, addresses, first_function: FUNCTIONS + (tag << 24), vectors: Vectors::best(), routines };
        for (variable, &address) in module.program.variables().iter().zip(&module.addresses) {
            let failed = |why| LoadError(format!("the variable `{}` cannot be initialised: {why}", variable.name));
            module.initialise(variable, address, memory).map_err(failed)?;
        }
        Ok(module)
    }

    /// Keeps to narrower vector instructions than this processor has. The results are the same.
    pub fn limit_vectors(&mut self, widest: Vectors) {
        self.vectors = self.vectors.min(widest);
        self.routines.fill_with(OnceLock::new);
    }

    pub fn program(&self) -> &Arc<Program> {
        &self.program
    }

    /// The addresses given to [`Module::load`].
    pub fn addresses(&self) -> &[u64] {
        &self.addresses
    }

    /// Runs a kernel to its end on the calling thread, joined by a shared pool of threads if it proves long enough.
    /// Then it runs the launches that the kernel made, and theirs. Several threads may launch at once.
    pub fn launch(&self, launch: &Launch<'_>, host: &dyn Host) -> Result<(), Stop> {
        let mut pending = machine::run(self, launch, host)?;
        pending.reverse();
        while let Some(child) = pending.pop() {
            let Child { kernel, grid, block, dynamic_shared_bytes, ref arguments } = child;
            let launch = Launch { kernel, grid, block, dynamic_shared_bytes, arguments, cooperative: false };
            match machine::run(self, &launch, host) {
                Ok(_) if host.cancelled() => return Err(Stop::Cancelled),
                Ok(descendants) => pending.extend(descendants.into_iter().rev()),
                Err(Stop::Fault(fault)) => return Err(Stop::Fault(Box::new(Fault { child: Some(child), ..*fault }))),
                Err(stop) => return Err(stop),
            }
        }
        Ok(())
    }

    /// What the kernel and the functions that it can call contain that is not supported, whether or not a launch would
    /// reach it. Each is a phrase like [`Unsupported::what`](crate::Unsupported::what).
    pub fn limits(&self, kernel: KernelId) -> BTreeSet<String> {
        let functions = &self.program.footprint(kernel).functions;
        let defined = functions.iter().filter(|&&function| self.program.function(function).2.body.is_some());
        defined.flat_map(|&function| self.routine(kernel, function).limits.clone()).collect()
    }

    pub(crate) fn routine(&self, kernel: KernelId, function: FunctionId) -> &Routine {
        let routines =
            self.routines[kernel.0].get_or_init(|| self.program.functions.iter().map(|_| OnceLock::new()).collect());
        routines[function.0 as usize].get_or_init(|| Box::new(decode::routine(self, kernel, function)))
    }

    pub(crate) fn function_address(&self, function: FunctionId) -> u64 {
        self.first_function + 16 * u64::from(function.0)
    }

    pub(crate) fn kernel_at(&self, address: u64) -> Option<KernelId> {
        self.program.kernels().iter().position(|kernel| self.function_address(kernel.function) == address).map(KernelId)
    }

    pub(crate) fn pointee(&self, address: u64) -> Pointee {
        let index = address.wrapping_sub(self.first_function) / 16;
        if !address.is_multiple_of(16) || address >> 40 != FUNCTIONS >> 40 {
            Pointee::Nothing
        } else if index < self.program.functions.len() as u64 {
            let function = FunctionId(index as u32);
            if self.program.function(function).2.is_kernel { Pointee::Nothing } else { Pointee::Function(function) }
        } else if address >> 24 == self.first_function >> 24 {
            Pointee::Nothing
        } else {
            Pointee::OtherModule
        }
    }

    fn initialise(&self, variable: &Variable, address: u64, memory: &dyn Memory) -> Result<(), String> {
        let declaration = &variable.declaration;
        if declaration.initialiser.is_none() || variable.bytes == 0 {
            return Ok(());
        }
        let span = memory.span(address).filter(|span| {
            let room = address.checked_sub(span.start).and_then(|offset| span.bytes.checked_sub(offset));
            span.writable && room.is_some_and(|room| room >= variable.bytes)
        });
        let span = span.ok_or("its memory is not mapped")?;
        // SAFETY: the span holds the whole variable, and nothing else uses it before the module is loaded.
        let bytes = unsafe {
            std::slice::from_raw_parts_mut(span.host.add((address - span.start) as usize), variable.bytes as usize)
        };
        let width = declaration.element.bytes() as usize;
        let source = self.program.texts[variable.text].source.as_str();
        let mut outcome = Ok(());
        let store = |index: u64, datum| match (self.value(variable, datum), bytes.chunks_mut(width).nth(index as usize))
        {
            (Ok(value), Some(element)) => element.copy_from_slice(&u128::from(value).to_le_bytes()[..width]),
            (Ok(_), None) => outcome = Err("it has too many initial values".into()),
            (Err(why), _) => outcome = Err(why),
        };
        declaration.initial_values(source, store).map_err(|error| error.to_string())?;
        outcome
    }

    fn value(&self, variable: &Variable, datum: Datum) -> Result<u64, String> {
        Ok(match (datum, variable.declaration.element) {
            (Datum::Integer(value), Type::Float(4)) => (value as f32).to_bits().into(),
            (Datum::Integer(value), Type::Float(8)) => (value as f64).to_bits(),
            (Datum::Integer(value), _) => value as u64,
            (Datum::F32(bits), Type::Float(8)) => f64::from(f32::from_bits(bits)).to_bits(),
            (Datum::F32(bits), _) => bits.into(),
            (Datum::F64(bits), Type::Float(4)) => (f64::from_bits(bits) as f32).to_bits().into(),
            (Datum::F64(bits), _) => bits,
            (Datum::Address { name, offset, mask, .. }, _) => {
                let name = &self.program.texts[variable.text].source.as_str()[name];
                let base = match self.program.symbol(variable.text, name) {
                    Some(Symbol::Function(function)) => self.function_address(function),
                    Some(Symbol::Variable(index)) => self.addresses[index],
                    _ => return Err(format!("`{name}` has no address")),
                };
                let mask = mask.unwrap_or(u64::MAX);
                (base.wrapping_add_signed(offset) & mask).wrapping_shr(mask.trailing_zeros())
            }
        })
    }
}
