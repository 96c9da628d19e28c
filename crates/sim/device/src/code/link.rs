//! The linker, for PTX.

use super::image::{UNIT_SEPARATOR, ptx_units, read_file, read_image};
use super::jit::Log;
use super::program::{NEEDS_PTX, compile};
use crate::boundary::{In, Out};
use crate::limit::{USE_A_GPU, unsupported};
use crate::state::{State, new_handle};
use crate::{Result, require};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::types::Handle;

/// Values of `CUjitInputType`.
const CUBIN: u32 = 0;
const PTX: u32 = 1;
const FATBIN: u32 = 2;
const LIBRARY: u32 = 4;
const LAST_INPUT: u32 = 5;

#[derive(Default)]
pub struct Linker {
    log: Log,
    units: Vec<String>,
    /// Inputs that hold no PTX.
    machine_code: Vec<Vec<u8>>,
    /// The program reads it here until it destroys the linker.
    output: Vec<u8>,
}

impl Linker {
    fn add(&mut self, kind: u32, name: In<u8>, image: Vec<u8>) -> Result {
        require(kind <= LAST_INPUT)?;
        let name = name.text().map_or("an input".into(), |name| format!("`{}`", name.to_string_lossy()));
        // Programs link the device runtime whether or not they use it. A call into it is reported when it is reached.
        if kind == LIBRARY && name.contains("cudadevrt") {
            return Ok(());
        }
        if !matches!(kind, CUBIN | PTX | FATBIN) {
            unsupported(&format!("a link of {name}, which is neither PTX nor a fatbin"), USE_A_GPU);
        }
        let invalid = if kind == PTX { Code::INVALID_PTX } else { Code::INVALID_IMAGE };
        match ptx_units(&culprit_images::fatbin::entries(&image).map_err(|_| invalid)?)? {
            Some((units, _)) => self.units.extend(units),
            None => self.machine_code.push(image),
        }
        Ok(())
    }

    fn complete(&mut self) -> Result<&[u8]> {
        self.output = match (&self.units[..], &self.machine_code[..]) {
            ([], []) => return Err(Code::INVALID_VALUE),
            ([], [only]) => only.clone(),
            (units, []) => (units.join(UNIT_SEPARATOR) + "\0").into_bytes(),
            _ => unsupported("a link in which some input holds machine code only", NEEDS_PTX),
        };
        self.log.explain(compile(&self.output))?;
        Ok(&self.output)
    }
}

impl State {
    fn linker(&mut self, handle: Handle) -> Result<&mut Linker> {
        self.linkers.get_mut(&handle).ok_or(Code::INVALID_HANDLE)
    }
}

exports! {
    fn [cuLinkCreate cuLinkCreate_v2](sim, count: u32, keys: In<u32>, values: In<Out<u8>>, out: Out<Handle>) {
        sim.check_sticky()?;
        let handle = new_handle();
        out.set(handle)?;
        sim.linkers.insert(handle, Linker { log: Log::from_options(count, keys, values), ..Linker::default() });
        Ok(())
    }

    // The options for one input come last, and mean nothing here.
    fn [cuLinkAddData cuLinkAddData_v2](sim, handle: Handle, kind: u32, data: In<u8>, bytes: usize, name: In<u8>) {
        // A fatbin knows its own size, and may come in nvcc's wrapper.
        let image = if kind == FATBIN { read_image(data)? } else { data.bytes(bytes)?.to_vec() };
        sim.linker(handle)?.add(kind, name, image)
    }

    fn [cuLinkAddFile cuLinkAddFile_v2](sim, handle: Handle, kind: u32, path: In<u8>) {
        sim.linker(handle)?.add(kind, path, read_file(path)?)
    }

    fn [cuLinkComplete](sim, handle: Handle, image: Out<*const u8>, bytes: Out<usize>) {
        let output = sim.linker(handle)?.complete()?;
        bytes.offer(output.len());
        image.set(output.as_ptr())
    }

    fn [cuLinkDestroy](sim, handle: Handle) {
        sim.linkers.remove(&handle).map(drop).ok_or(Code::INVALID_HANDLE)
    }
}
