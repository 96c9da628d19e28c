//! The calls that nvcc puts in a program's constructors. None but `__cudaInitModule` touches the driver.

use crate::Result;
use crate::boundary::{self, In, Out, Word};
use crate::registry::{self, Source};
use culprit_cuda_abi::types::{Address, Handle};

const WRAPPER_MAGIC: u32 = 0x4662_43b1;
const WRAPPER_LINKED: u32 = 2;

/// `__fatBinC_Wrapper_t`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Wrapper {
    magic: u32,
    version: u32,
    fatbin: Address,
    /// What a linked image was made from, ending in a null.
    objects: In<In<FatbinHeader>>,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct FatbinHeader {
    magic: u32,
    version: u16,
    header_bytes: u16,
    bytes: usize,
}

fn source(wrapper: In<Wrapper>) -> Option<Source> {
    let wrapper = wrapper.get().ok().filter(|wrapper| wrapper.magic == WRAPPER_MAGIC)?;
    if wrapper.version != WRAPPER_LINKED {
        return Some(Source::Whole(wrapper.fatbin));
    }
    let object = |index| -> Result<_> {
        let fatbin = wrapper.objects.at(index)?;
        let header = fatbin.get()?;
        Ok((fatbin.address(), usize::from(header.header_bytes) + header.bytes))
    };
    Some(Source::Relocatable((0..).map_while(|index| object(index).ok()).collect()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __cudaRegisterFatBinary(wrapper: In<Wrapper>) -> Handle {
    registry::add_image(source(wrapper).unwrap_or(Source::Whole(wrapper.address())))
}

/// Loading is lazy, so the end of a registration starts nothing.
#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterFatBinaryEnd(_image: Handle) {}

#[unsafe(no_mangle)]
extern "C" fn __cudaUnregisterFatBinary(image: Handle) {
    registry::remove_image(image);
}

/// CUDA 11's references are of no use until they are bound, and binding is reported as unsupported.
#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterTexture() {}

#[unsafe(no_mangle)]
extern "C" fn __cudaRegisterSurface() {}

/// Called when host code first touches a managed variable.
#[unsafe(no_mangle)]
extern "C" fn __cudaInitModule(image: Handle) -> bool {
    boundary::run("__cudaInitModule", || registry::place_managed(image)).is_ok()
}

// These return nothing in C, and have further parameters that the image itself makes needless.
exports! {
    fn [__cudaRegisterFunction](image: Handle, host: Address, _device: Word, name: In<u8>) {
        registry::add_kernel(image, host, name.text()?.into())
    }

    fn [__cudaRegisterVar](image: Handle, host: Address, _device: Word, name: In<u8>) {
        registry::add_variable(image, host, name.text()?.into())
    }

    fn [__cudaRegisterManagedVar](image: Handle, pointer: Out<Address>, _device: Word, name: In<u8>) {
        registry::add_managed(image, pointer, name.text()?.into())
    }
}
