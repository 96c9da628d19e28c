//! Has a kernel that has only machine code lifted to PTX.

use super::{cache, compiler, source};
use culprit_images::cubin::Cubin;
use culprit_journal::coverage::{Obstacle, Refusal};
use culprit_journal::nvidia;
use culprit_lifter::{Decoder, Kernel};
use std::sync::LazyLock;

/// For tests: the newest machine code up to this architecture is lifted even where there is PTX, and on the simulator too.
const TEST_VARIABLE: &str = "CULPRIT_TEST_LIFT";
/// Of the PTX language. A driver that is older gets a lower one.
const VERSIONS: [(u32, u32); 2] = [(8, 3), (9, 0)];

pub static FORCED: LazyLock<Option<u32>> = LazyLock::new(|| std::env::var(TEST_VARIABLE).ok()?.parse().ok());

/// A module's machine code for one device.
pub struct MachineCode {
    /// The last is the one that was linked from the rest.
    cubins: Vec<Vec<u8>>,
}

impl MachineCode {
    pub fn new<'a>(images: impl Iterator<Item = &'a [u8]>, device: u32) -> Self {
        let own = |image| match *FORCED {
            Some(sm) => source::newest_cubin(image, |entry| entry.architecture.sm <= sm),
            None => source::machine_code(image, device),
        };
        Self { cubins: images.filter_map(own).collect() }
    }

    /// `files` are some of the program's, beside which Python's packages may have a decoder.
    pub fn lift<'a>(&self, kernel: &str, files: impl Iterator<Item = &'a str>) -> Result<String, Refusal> {
        let mut cubins = self.cubins.iter().rev().filter_map(|bytes| Cubin::parse(bytes).ok());
        let Some(cubin) = cubins.find(|cubin| cubin.is_linked() && cubin.function(kernel).is_some()) else {
            return Err(Obstacle::NoPtx.because("culprit found neither PTX nor machine code for it"));
        };
        if nvidia::is_kernel(kernel) {
            return Err(Obstacle::NvidiasLibrary.because("it is NVIDIA's"));
        }
        let not_understood = |refusal: culprit_lifter::Refusal| {
            Obstacle::NoPtx.because(format!("it has no PTX, and its machine code has {}", refusal.0))
        };
        let code = Kernel::new(&cubin, kernel).map_err(not_understood)?;
        let mut why = "it has only machine code, and culprit found no nvdisasm to read that".to_owned();
        for decoder in Decoder::all("/".as_ref(), files) {
            match decoder.listings(&[&code]) {
                Ok(listings) => {
                    decoder.prepare_for_more(&code);
                    let version = VERSIONS[usize::from(*compiler::VERSION >= Some([13, 0]))];
                    return code.lift(&listings[0], version).map_err(not_understood);
                }
                Err(error) => {
                    why = format!("it has only machine code, which {} cannot read ({error})", decoder.0.display())
                }
            }
        }
        Err(Obstacle::NoDecoder.because(why))
    }
}

/// The PTX with which to replay a kernel. Lifted code is only for a GPU.
pub fn ptx_for_replay<'a>(
    images: &[&[u8]],
    device: u32,
    kernel: &str,
    may_lift: bool,
    files: impl Iterator<Item = &'a str>,
) -> Result<Vec<String>, Refusal> {
    let texts = Vec::from_iter(images.iter().filter_map(|image| source::newest_ptx(image, device)));
    if FORCED.is_none() && (!may_lift || texts.iter().any(|text| text.contains(kernel))) {
        return Ok(texts);
    }
    Ok(vec![MachineCode::new(images.iter().copied(), device).lift(kernel, files)?])
}

/// As [`MachineCode::lift`] gives it, from the cache if it is there. `module` is a hash of the images.
pub fn remembering(
    module: u128,
    kernel: &str,
    lift: impl FnOnce() -> Result<String, Refusal>,
) -> Result<String, Refusal> {
    let key = cache::hash(&("lifted", module, kernel));
    cache::get(key).unwrap_or_else(|| {
        let lifted = lift();
        is_lasting(&lifted).then(|| cache::put(key, &lifted));
        lifted
    })
}

/// The user may yet install a decoder.
pub fn is_lasting<T>(result: &Result<T, Refusal>) -> bool {
    !result.as_ref().is_err_and(|refusal| refusal.obstacle == Obstacle::NoDecoder)
}
