//! The device code that a program's constructors register, which is loaded when it is first used.
//!
//! The registry's lock is never held across a driver call: the simulator may end the process there, and the exit
//! handlers unregister.

use crate::boundary::Out;
use crate::{Result, context};
use culprit_cuda_abi::types::{Address, Handle};
use culprit_cuda_abi::{Code, answer};
use culprit_os::sync::Mutex;
use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::Arc;

const INVALID_SYMBOL: Code = Code(13);
const JIT_INPUT_FATBINARY: u32 = 2;

/// Where an image's code is, in the program's memory.
pub enum Source {
    Whole(Address),
    /// The address and size of each object of a `-rdc=true` build. What nvcc linked from them holds no PTX.
    Relocatable(Vec<(Address, usize)>),
}

struct Image {
    source: Source,
    library: Mutex<Option<Handle>>,
}

/// A kernel or a variable.
#[derive(Clone)]
struct Symbol {
    image: Arc<Image>,
    name: Arc<CString>,
}

struct Kernel {
    symbol: Symbol,
    handle: Option<Handle>,
}

struct Variable {
    symbol: Symbol,
    /// By context ID, which is new after a reset.
    places: BTreeMap<u64, Place>,
}

#[derive(Clone, Copy, Default)]
pub struct Place {
    pub address: Address,
    pub bytes: usize,
}

/// A `__managed__` variable, which host code reaches through a pointer that the runtime fills in.
#[derive(Clone)]
struct Managed {
    symbol: Symbol,
    pointer: Out<Address>,
    place: Option<Place>,
}

// SAFETY: the pointer is to a global of the program, which lasts until its image is unregistered.
unsafe impl Send for Managed {}

/// Kernels and variables go by the address of their counterpart on the host.
struct Registry {
    images: BTreeMap<Handle, Arc<Image>>,
    kernels: BTreeMap<Address, Kernel>,
    variables: BTreeMap<Address, Variable>,
    managed: BTreeMap<Address, Managed>,
    /// The host function that each driver function was found by.
    origins: BTreeMap<Handle, Address>,
}

static REGISTRY: Mutex<Registry> = Mutex::new(Registry {
    images: BTreeMap::new(),
    kernels: BTreeMap::new(),
    variables: BTreeMap::new(),
    managed: BTreeMap::new(),
    origins: BTreeMap::new(),
});

impl Image {
    fn handle(self: &Arc<Self>) -> Handle {
        Arc::as_ptr(self) as Handle
    }

    fn library(&self) -> Result<Handle> {
        let mut library = self.library.lock();
        let handle = match (*library, &self.source) {
            (Some(handle), _) => handle,
            (None, Source::Whole(fatbin)) => load(*fatbin)?,
            (None, Source::Relocatable(objects)) => link(objects)?,
        };
        Ok(*library.insert(handle))
    }
}

fn load(image: Address) -> Result<Handle> {
    answer(|out| cu!(cuLibraryLoadData(out, image, 0, 0, 0, 0, 0, 0)))
}

fn link(objects: &[(Address, usize)]) -> Result<Handle> {
    let linker: Handle = answer(|out| cu!(cuLinkCreate_v2(0, 0, 0, out)))?;
    let add = |&(fatbin, bytes): &(Address, usize)| {
        cu!(cuLinkAddData_v2(linker, JIT_INPUT_FATBINARY, fatbin, bytes, c"".as_ptr(), 0, 0, 0))
    };
    let linked = objects.iter().try_for_each(add);
    let library = linked.and_then(|()| answer(|out| cu!(cuLinkComplete(linker, out, &mut 0_usize)))).and_then(load);
    cu!(cuLinkDestroy(linker))?;
    library
}

impl Registry {
    fn symbol(&self, image: Handle, name: CString) -> Result<Symbol> {
        Ok(Symbol { image: self.images.get(&image).ok_or(Code::INVALID_HANDLE)?.clone(), name: name.into() })
    }
}

pub fn add_image(source: Source) -> Handle {
    let image = Arc::new(Image { source, library: Mutex::new(None) });
    let handle = image.handle();
    REGISTRY.lock().images.insert(handle, image);
    handle
}

/// The image's library stays loaded, because work in flight may still be using it.
pub fn remove_image(image: Handle) {
    let mut registry = REGISTRY.lock();
    registry.images.remove(&image);
    registry.kernels.retain(|_, kernel| kernel.symbol.image.handle() != image);
    registry.variables.retain(|_, variable| variable.symbol.image.handle() != image);
    registry.managed.retain(|_, managed| managed.symbol.image.handle() != image);
}

/// Several images may register one instance of a template. The first keeps it, so that it outlives later libraries.
pub fn add_kernel(image: Handle, host: Address, name: CString) -> Result {
    let mut registry = REGISTRY.lock();
    let symbol = registry.symbol(image, name)?;
    registry.kernels.entry(host).or_insert(Kernel { symbol, handle: None });
    Ok(())
}

pub fn add_variable(image: Handle, host: Address, name: CString) -> Result {
    let mut registry = REGISTRY.lock();
    let symbol = registry.symbol(image, name)?;
    registry.variables.entry(host).or_insert(Variable { symbol, places: BTreeMap::new() });
    Ok(())
}

pub fn add_managed(image: Handle, pointer: Out<Address>, name: CString) -> Result {
    let mut registry = REGISTRY.lock();
    let symbol = registry.symbol(image, name)?;
    registry.managed.entry(pointer.address()).or_insert(Managed { symbol, pointer, place: None });
    Ok(())
}

/// Points the host at the image's managed variables.
pub fn place_managed(image: Handle) -> Result {
    context::bind()?;
    let is_due = |managed: &&Managed| managed.symbol.image.handle() == image && managed.place.is_none();
    let due: Vec<Managed> = REGISTRY.lock().managed.values().filter(is_due).cloned().collect();
    for managed in due {
        let (Symbol { image, name }, mut place) = (&managed.symbol, Place::default());
        cu!(cuLibraryGetManaged(&mut place.address, &mut place.bytes, image.library()?, name.as_ptr()))?;
        managed.pointer.set(place.address)?;
        REGISTRY.lock().managed.insert(managed.pointer.address(), Managed { place: Some(place), ..managed });
    }
    Ok(())
}

/// The `CUkernel` of a host function. Anything else may be a driver handle already, and is left to the driver to judge.
pub fn kernel(host: Address) -> Result<Handle> {
    context::bind()?;
    let Symbol { image, name } = match REGISTRY.lock().kernels.get(&host) {
        None => return Ok(host),
        Some(Kernel { handle: Some(handle), .. }) => return Ok(*handle),
        Some(Kernel { symbol, .. }) => symbol.clone(),
    };
    let handle = answer(|out| cu!(cuLibraryGetKernel(out, image.library()?, name.as_ptr())))?;
    REGISTRY.lock().kernels.entry(host).and_modify(|kernel| kernel.handle = Some(handle));
    Ok(handle)
}

/// The `CUfunction` of a host function, in the current context.
pub fn function(host: Address) -> Result<Handle> {
    let kernel = kernel(host)?;
    let function = answer(|out| cu!(cuKernelGetFunction(out, kernel)))?;
    REGISTRY.lock().origins.extend([(function, host), (kernel, host)]);
    Ok(function)
}

/// The host function behind a `CUfunction` or a `CUkernel`.
pub fn host_function(handle: Handle) -> Option<Address> {
    let registry = REGISTRY.lock();
    if let Some(host) = registry.origins.get(&handle) {
        return Some(*host);
    }
    let launched: Vec<_> = registry.kernels.iter().filter_map(|(host, it)| Some((*host, it.handle?))).collect();
    drop(registry);
    let is_it = |&(host, kernel): &(Address, Handle)| kernel == handle || function(host) == Ok(handle);
    launched.into_iter().find(is_it).map(|(host, _)| host)
}

/// Where a variable is, in the current context.
pub fn variable(host: Address) -> Result<Place> {
    let context = context::bind()?;
    let id: u64 = answer(|out| cu!(cuCtxGetId(context, out)))?;
    let Symbol { image, name } = {
        let registry = REGISTRY.lock();
        let Some(variable) = registry.variables.get(&host) else {
            let mut managed = registry.managed.values().filter_map(|managed| managed.place);
            return managed.find(|place| place.address == host).ok_or(INVALID_SYMBOL);
        };
        if let Some(place) = variable.places.get(&id) {
            return Ok(*place);
        }
        variable.symbol.clone()
    };
    let mut place = Place::default();
    cu!(cuLibraryGetGlobal(&mut place.address, &mut place.bytes, image.library()?, name.as_ptr()))?;
    REGISTRY.lock().variables.entry(host).and_modify(|variable| variable.places.extend([(id, place)]));
    Ok(place)
}
