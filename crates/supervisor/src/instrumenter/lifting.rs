//! Has a kernel that has only machine code lifted to PTX.

use super::{cache, compiler, source};
use culprit_check_abi::VariableUse;
use culprit_images::cubin::{Cubin, Variable};
use culprit_journal::coverage::{Obstacle, Refusal};
use culprit_journal::instrumenter::InstrumentRequest;
use culprit_journal::nvidia;
use culprit_lifter::{Decoder, Kernel, Listing};
use culprit_replay::variables;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::sync::LazyLock;

/// For tests: the newest machine code up to this architecture is lifted even where there is PTX, and on the simulator too.
const TEST_VARIABLE: &str = "CULPRIT_TEST_LIFT";
/// Of the PTX language. A driver that is older gets a lower one.
const VERSIONS: [(u32, u32); 2] = [(8, 3), (9, 0)];

/// Under `run` too, a module's first launch waits to learn how its kernels use variables. This much code takes half a second.
const MOST_FOR_VARIABLES: usize = 256 << 10;
/// A variable with a longer initial value is taken for a table.
const LARGEST_SETTING: usize = 256;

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
        let Some(cubin) = self.linked().find(|cubin| cubin.function(kernel).is_some()) else {
            return Err(Obstacle::NoPtx.because("culprit found neither PTX nor machine code for it"));
        };
        let code = code_of(&cubin, kernel)?;
        let decoders = Decoder::all("/".as_ref(), files);
        decoders.iter().take(1).for_each(|likeliest| likeliest.prepare_for_more(&code));
        let (decoder, listings) = decode(&[&code], decoders)?;
        decoder.prepare_for_more(&code);
        log::debug!("decoded {kernel}");
        lifted(&code, &listings[0])
    }

    fn linked(&self) -> impl Iterator<Item = Cubin<'_>> {
        self.cubins.iter().rev().filter_map(|bytes| Cubin::parse(bytes).ok()).filter(Cubin::is_linked)
    }

    /// The kernels that can be lifted, if they are few and there are variables which the program is likely to set.
    fn lift_for_variables<'a>(&self, files: impl Iterator<Item = &'a str>) -> Result<Vec<String>, Refusal> {
        let is_set =
            |it: &Variable| it.initial.len() <= LARGEST_SETTING && variables::is_programs(it.name, it.bytes, true);
        let Some(cubin) = self.linked().find(|cubin| cubin.variables().iter().any(is_set)) else {
            return Ok(Vec::new());
        };
        let is_small = cubin.functions().iter().map(|it| it.code.len()).sum::<usize>() <= MOST_FOR_VARIABLES;
        let kernels = cubin.functions().iter().filter(|it| it.is_kernel && is_small);
        let codes = Vec::from_iter(kernels.flat_map(|it| code_of(&cubin, it.name)));
        let (_, listings) = decode(&Vec::from_iter(&codes), Decoder::all("/".as_ref(), files))?;
        Ok(codes.iter().zip(&listings).flat_map(|(code, listing)| lifted(code, listing)).collect())
    }
}

fn not_understood(refusal: culprit_lifter::Refusal) -> Refusal {
    Obstacle::NoPtx.because(format!("it has no PTX, and its machine code has {}", refusal.0))
}

fn code_of<'a>(cubin: &Cubin<'a>, kernel: &str) -> Result<Kernel<'a>, Refusal> {
    match nvidia::is_kernel(kernel) {
        true => Err(Obstacle::NvidiasLibrary.because("it is NVIDIA's")),
        false => Kernel::new(cubin, kernel).map_err(not_understood),
    }
}

fn decode(codes: &[&Kernel], decoders: Vec<Decoder>) -> Result<(Decoder, Vec<Listing>), Refusal> {
    let mut why = "it has only machine code, and culprit found no nvdisasm to read that".to_owned();
    for decoder in decoders {
        match decoder.listings(codes) {
            Ok(listings) => return Ok((decoder, listings)),
            Err(error) => {
                why = format!("it has only machine code, which {} cannot read ({error})", decoder.0.display())
            }
        }
    }
    Err(Obstacle::NoDecoder.because(why))
}

fn lifted(code: &Kernel, listing: &Listing) -> Result<String, Refusal> {
    code.lift(listing, VERSIONS[usize::from(*compiler::VERSION >= Some([13, 0]))]).map_err(not_understood)
}

/// How each kernel of a module with no PTX uses its variables.
pub fn variables(request: &InstrumentRequest) -> Vec<(String, Vec<VariableUse>)> {
    let InstrumentRequest { images, architecture, callers, .. } = request;
    let find = || {
        let code = MachineCode::new(images.iter().map(|it| &it[..]), *architecture);
        Ok(variables::by_kernel(&code.lift_for_variables(callers.iter().map(|(file, _)| file.as_str()))?))
    };
    remembering(cache::hash(&("variables", images, architecture)), find).unwrap_or_default()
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

/// From the cache, if it is there.
pub fn remembering<T: Serialize + DeserializeOwned>(
    key: u128,
    make: impl FnOnce() -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    cache::get(key).unwrap_or_else(|| {
        let made = make();
        // The user may yet install a decoder.
        if !made.as_ref().is_err_and(|refusal| refusal.obstacle == Obstacle::NoDecoder) {
            cache::put(key, &made);
        }
        made
    })
}
