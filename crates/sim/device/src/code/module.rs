//! Modules, which belong to a context, and libraries, which do not.

use super::function::{Function, Settings};
use super::image::{read_file, read_image};
use super::jit::Log;
use super::program::compile;
use crate::boundary::{In, Out};
use crate::engine::engine;
use crate::memory::Kind;
use crate::state::{Sim, State, new_handle};
use crate::{Instance, Program, Result, Span, Table, Variable, require};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::{Address, Handle};
use std::sync::Arc;

const LAZY_LOADING: u32 = 2;

/// Which family of calls a handle is for. Each refuses the other's handles.
#[derive(Clone, Copy, PartialEq)]
pub enum Api {
    Module,
    Library,
}

#[derive(Default)]
pub struct Modules {
    units: Table<Handle, Unit>,
    functions: Table<Handle, Function>,
    /// Unloaded, but with variables that unfinished launches may use. Waiting for those could block an exit.
    retired: Vec<Unit>,
}

/// A module or a library.
struct Unit {
    program: Arc<Program>,
    /// Null for a library.
    context: Handle,
    /// The library that a module was made from, or null.
    library: Handle,
    functions: Vec<Handle>,
    /// `None` for a library.
    instance: Option<Arc<Instance>>,
    /// The variables that go with it, by their index. A library has the managed ones, which all its modules share.
    owned: Table<usize, Address>,
}

impl Api {
    fn of(context: Handle) -> Self {
        if context == 0 { Api::Library } else { Api::Module }
    }
}

impl Unit {
    fn new(program: Arc<Program>, context: Handle, library: Handle) -> Self {
        Self { program, context, library, functions: Vec::new(), instance: None, owned: Table::default() }
    }
}

impl Modules {
    pub fn forget_context(&mut self, context: Handle) {
        self.units.retain(|_, unit| unit.context != context);
        self.retired.retain(|unit| unit.context != context);
        self.functions.retain(|_, function| function.context != context);
    }

    fn unit(&self, handle: Handle, api: Api) -> Result<&Unit> {
        self.units.get(&handle).filter(|unit| Api::of(unit.context) == api).ok_or(Code::INVALID_HANDLE)
    }

    pub fn function(&mut self, handle: Handle, api: Api) -> Result<&mut Function> {
        self.functions.get_mut(&handle).filter(|function| Api::of(function.context) == api).ok_or(Code::INVALID_HANDLE)
    }

    /// The functions that have been made from a library's kernel.
    pub fn functions_of_kernel(&self, library: Handle, index: usize) -> Vec<Handle> {
        self.instances(library).map(|(_, unit)| unit.functions[index]).collect()
    }

    fn find_function(&self, handle: Handle, api: Api, name: In<u8>) -> Result<Handle> {
        let (Unit { program, functions, .. }, name) = (self.unit(handle, api)?, name.text()?);
        if program.kernels.is_empty() {
            // The kernel may be there, in a form that could not even be listed.
            program.require_runnable(name);
        }
        Ok(functions[program.kernels.iter().position(|kernel| *kernel.name == *name).ok_or(Code::NOT_FOUND)?])
    }

    fn find_variable(&self, module: Handle, name: In<u8>) -> Result<(Address, &Variable)> {
        let (unit, name) = (self.unit(module, Api::Module)?, name.text()?);
        let addresses = unit.instance.iter().flat_map(|instance| instance.variables.iter().copied());
        addresses.zip(&unit.program.variables).find(|(_, variable)| *variable.name == *name).ok_or(Code::NOT_FOUND)
    }

    fn add(&mut self, mut new: Unit) -> Handle {
        let unit = new_handle();
        for index in 0..new.program.kernels.len() {
            let inherited = |library: &Unit| self.functions[&library.functions[index]].settings;
            let settings = self.units.get(&new.library).map_or_else(Settings::default, inherited);
            let (handle, program, instance) = (new_handle(), new.program.clone(), new.instance.clone());
            let (context, staged) = (new.context, Default::default());
            self.functions.insert(handle, Function { unit, program, index, context, instance, settings, staged });
            new.functions.push(handle);
        }
        self.units.insert(unit, new);
        unit
    }

    /// The modules made from a library.
    fn instances(&self, library: Handle) -> impl Iterator<Item = (Handle, &Unit)> {
        self.units.iter().filter(move |(_, unit)| unit.library == library).map(|(&handle, unit)| (handle, unit))
    }

    fn retire(&mut self, handle: Handle) {
        let Some(unit) = self.units.remove(&handle) else { return };
        unit.functions.iter().for_each(|function| drop(self.functions.remove(function)));
        self.retired.push(unit);
        for module in self.instances(handle).map(|(module, _)| module).collect::<Vec<_>>() {
            self.retire(module);
        }
    }
}

fn describe((found, variable): (Address, &Variable), address: Out<Address>, bytes: Out<usize>) -> Result {
    address.offer(found);
    bytes.offer(variable.bytes);
    Ok(())
}

impl State {
    /// The function that runs in `context` when a launch is given `handle`, which may also be a library's kernel.
    pub fn function_in(&mut self, context: Handle, handle: Handle) -> Result<(Handle, &Function)> {
        self.usable(context)?;
        let given = self.modules.functions.get(&handle).ok_or(Code::INVALID_HANDLE)?;
        let handle = match (given.context, given.unit, given.index) {
            (0, library, index) => {
                let module = self.instance(library, context)?;
                self.modules.units[&module].functions[index]
            }
            (own, ..) if own == context => handle,
            _ => return Err(Code::INVALID_HANDLE),
        };
        Ok((handle, &self.modules.functions[&handle]))
    }

    /// The library's module in a context, which is made on first use.
    fn instance(&mut self, library: Handle, context: Handle) -> Result<Handle> {
        let program = self.modules.unit(library, Api::Library)?.program.clone();
        let known = self.modules.instances(library).find(|(_, unit)| unit.context == context).map(|(handle, _)| handle);
        known.map_or_else(|| self.add_module(program, context, library), Ok)
    }

    fn add_module(&mut self, program: Arc<Program>, context: Handle, library: Handle) -> Result<Handle> {
        let mut unit = Unit::new(program.clone(), context, library);
        let places: Result<Vec<_>> =
            (0..program.variables.len()).map(|index| self.place_variable(&mut unit, index)).collect();
        let instance = places.and_then(|places| {
            let code = engine()?.instantiate(&program, &places)?;
            Ok(Instance { variables: places.into_iter().map(|(address, _)| address).collect(), code })
        });
        unit.instance = Some(Arc::new(instance.inspect_err(|_| unit.owned.values().for_each(|&own| self.free(own)))?));
        Ok(self.modules.add(unit))
    }

    /// Gives a variable its address, and the span that takes its initial value.
    fn place_variable(&mut self, unit: &mut Unit, index: usize) -> Result<(Address, Span)> {
        let (variable, device) = (&unit.program.variables[index], self.usable(unit.context)?.device);
        let bytes = variable.bytes.max(1);
        let library = self.modules.units.get(&unit.library).filter(|_| variable.managed);
        if let Some(&address) = library.and_then(|library| library.owned.get(&index)) {
            // It is in use already, and must keep its value.
            return Ok((address, Span::scratch(bytes)?));
        }
        let context = library.map_or(unit.context, |library| library.context);
        let kind = if variable.managed { Kind::Managed } else { Kind::Variable { alignment: variable.alignment } };
        let address = self.allocate(kind, context, device, bytes)?;
        let library = self.modules.units.get_mut(&unit.library).filter(|_| variable.managed);
        library.map_or(&mut unit.owned, |library| &mut library.owned).insert(index, address);
        let span = self.memory.device_span(address, bytes)?;
        if variable.managed {
            self.attach_managed(address, 0, None);
            span.clear();
        }
        span.write(0, &variable.initial);
        Ok((address, span))
    }

    /// Retires a unit, and frees the variables of every retired one that no launch still uses.
    fn unload(&mut self, handle: Handle) -> Result {
        self.modules.retire(handle);
        let units = std::mem::take(&mut self.modules.retired);
        let is_running = |unit: &Unit| unit.instance.as_ref().is_some_and(|instance| Arc::strong_count(instance) > 1);
        let running: Vec<_> = units.iter().filter(|unit| is_running(unit)).map(|unit| unit.program.clone()).collect();
        for unit in units {
            if running.iter().any(|program| Arc::ptr_eq(program, &unit.program)) {
                self.modules.retired.push(unit);
            } else {
                unit.owned.values().for_each(|&address| self.free(address));
            }
        }
        Ok(())
    }

    fn library_variable(&mut self, library: Handle, name: In<u8>) -> Result<(Address, &Variable)> {
        let (context, _) = self.working()?;
        let module = self.instance(library, context)?;
        self.modules.find_variable(module, name)
    }
}

impl Sim {
    /// Large images take a while to read, during which running kernels need the lock.
    fn compile(&mut self, image: Result<Vec<u8>>, log: Log) -> Result<Arc<Program>> {
        let image = image?;
        log.explain(self.unlocked(|| compile(&image)))
    }

    fn load_module(&mut self, out: Out<Handle>, image: Result<Vec<u8>>, log: Log) -> Result {
        let (context, _) = self.working()?;
        out.fill(|| {
            let program = self.compile(image, log)?;
            self.usable(context)?;
            self.add_module(program, context, 0)
        })
    }

    fn load_library(&mut self, out: Out<Handle>, image: Result<Vec<u8>>, log: Log) -> Result {
        out.fill(|| {
            let program = self.compile(image, log)?;
            Ok(self.modules.add(Unit::new(program, 0, 0)))
        })
    }
}

exports! {
    fn [cuModuleLoad](sim, out: Out<Handle>, path: In<u8>) {
        sim.load_module(out, read_file(path), Log::default())
    }

    fn [cuModuleLoadData cuModuleLoadFatBinary](sim, out: Out<Handle>, image: In<u8>) {
        sim.load_module(out, read_image(image), Log::default())
    }

    fn [cuModuleLoadDataEx](sim, out: Out<Handle>, image: In<u8>, count: u32, keys: In<u32>, values: In<Out<u8>>) {
        sim.load_module(out, read_image(image), Log::from_options(count, keys, values))
    }

    // The library's own options come last, and mean nothing here.
    fn [cuLibraryLoadData](sim, out: Out<Handle>, image: In<u8>, keys: In<u32>, values: In<Out<u8>>, count: u32) {
        sim.load_library(out, read_image(image), Log::from_options(count, keys, values))
    }

    fn [cuLibraryLoadFromFile](sim, out: Out<Handle>, path: In<u8>, keys: In<u32>, values: In<Out<u8>>, count: u32) {
        sim.load_library(out, read_file(path), Log::from_options(count, keys, values))
    }

    fn [cuModuleUnload](sim, module: Handle) {
        sim.check_sticky()?;
        let Unit { library, context, .. } = *sim.modules.unit(module, Api::Module)?;
        require(library == 0)?;
        // A card waits here, and short programs rely on that to see their kernels' output.
        sim.let_work_finish(context, engine()?.grace());
        sim.unload(module)
    }

    fn [cuLibraryUnload](sim, library: Handle) {
        sim.modules.unit(library, Api::Library)?;
        sim.unload(library)
    }

    fn [cuModuleGetFunction](sim, out: Out<Handle>, module: Handle, name: In<u8>) {
        sim.check_sticky()?;
        out.set(sim.modules.find_function(module, Api::Module, name)?)
    }

    fn [cuLibraryGetKernel](sim, out: Out<Handle>, library: Handle, name: In<u8>) {
        out.set(sim.modules.find_function(library, Api::Library, name)?)
    }

    fn [cuLibraryGetModule](sim, out: Out<Handle>, library: Handle) {
        let (context, _) = sim.working()?;
        out.set(sim.instance(library, context)?)
    }

    fn [cuKernelGetFunction](sim, out: Out<Handle>, kernel: Handle) {
        let (context, _) = sim.working()?;
        sim.modules.function(kernel, Api::Library)?;
        out.set(sim.function_in(context, kernel)?.0)
    }

    fn [cuModuleGetGlobal_v2](sim, address: Out<Address>, bytes: Out<usize>, module: Handle, name: In<u8>) {
        sim.check_sticky()?;
        describe(sim.modules.find_variable(module, name)?, address, bytes)
    }

    fn [cuLibraryGetGlobal](sim, address: Out<Address>, bytes: Out<usize>, library: Handle, name: In<u8>) {
        describe(sim.library_variable(library, name)?, address, bytes)
    }

    fn [cuLibraryGetManaged](sim, address: Out<Address>, bytes: Out<usize>, library: Handle, name: In<u8>) {
        let found = Some(sim.library_variable(library, name)?).filter(|(_, variable)| variable.managed);
        describe(found.ok_or(Code::NOT_FOUND)?, address, bytes)
    }

    fn [cuModuleGetFunctionCount](sim, out: Out<u32>, module: Handle) {
        out.set(sim.modules.unit(module, Api::Module)?.functions.len() as u32)
    }

    fn [cuLibraryGetKernelCount](sim, out: Out<u32>, library: Handle) {
        out.set(sim.modules.unit(library, Api::Library)?.functions.len() as u32)
    }

    fn [cuModuleEnumerateFunctions](sim, out: Out<Handle>, capacity: u32, module: Handle) {
        let all = &sim.modules.unit(module, Api::Module)?.functions;
        out.set_all(&all[..all.len().min(capacity as usize)])
    }

    fn [cuLibraryEnumerateKernels](sim, out: Out<Handle>, capacity: u32, library: Handle) {
        let all = &sim.modules.unit(library, Api::Library)?.functions;
        out.set_all(&all[..all.len().min(capacity as usize)])
    }

    fn [cuModuleGetLoadingMode](_sim, out: Out<u32>) {
        out.set(LAZY_LOADING)
    }
}
