//! Picks the PTX that matches the code that the driver runs.

use culprit_images::fatbin::{self, Architecture, Entry, Kind};
use culprit_instrument::{Program, mend_taichi};
use culprit_journal::coverage::{Obstacle, Refusal};
use culprit_journal::instrumenter::InstrumentRequest;

/// Whether a device can run code that was compiled for the entry's architecture.
fn suits(entry: &Entry, device: u32) -> bool {
    let (sm, same_family) = (entry.architecture.sm, entry.architecture.sm / 10 == device / 10);
    match entry.architecture.suffix {
        Some('a') => sm == device,
        Some(_) => sm <= device && same_family,
        None => sm <= device && (entry.kind == Kind::Ptx || same_family),
    }
}

fn newest<'a, 'e>(entries: &'a [Entry<'e>], kind: Kind, fits: impl Fn(&Entry) -> bool) -> Option<&'a Entry<'e>> {
    entries.iter().filter(|entry| entry.kind == kind && fits(entry)).max_by_key(|entry| entry.architecture)
}

fn text(entry: &Entry) -> Result<String, Refusal> {
    let contents =
        entry.contents().map_err(|error| Refusal::new(format!("its PTX cannot be unpacked: {error}"), false))?;
    Ok(String::from_utf8_lossy(contents.split(|byte| *byte == 0).next().unwrap_or_default()).into_owned())
}

/// The texts from which to make an instrumented kernel. A linked library, such as the device runtime, may have
/// none that fits. That matters only to a kernel that calls it.
pub fn texts(request: &InstrumentRequest, compiled_for: Option<u32>, kernel: &str) -> Result<Vec<String>, Refusal> {
    let mut all = text_of_each(request, compiled_for);
    if all.iter().flatten().any(|text| text.contains(kernel)) {
        all.retain(Result::is_ok);
    }
    all.into_iter().collect()
}

/// Whatever PTX the module has for the device, for questions whose answers do not depend on the architecture.
pub fn usable_texts(request: &InstrumentRequest) -> Vec<String> {
    request.images.iter().filter_map(|image| newest_ptx(image, request.architecture)).collect()
}

pub fn newest_ptx(image: &[u8], device: u32) -> Option<String> {
    let entries = fatbin::entries(image).ok()?;
    text(newest(&entries, Kind::Ptx, |entry| entry.architecture.sm <= device)?).ok()
}

/// Whether the PTX in a process's executable has an atomic that is meant to be one with the host's too.
pub fn has_system_atomics(pid: u32) -> Option<bool> {
    let file = culprit_os::files::map(&culprit_os::process::executable_of(pid)?)?;
    let is_one = |word: &str| (word.starts_with("atom.") || word.starts_with("red.")) && word.contains(".sys");
    let mut texts = fatbin::images_in_host_file(&file).ok()?.into_iter().filter_map(|it| newest_ptx(it, u32::MAX));
    Some(texts.any(|text| text.split([' ', '\t', '\n', '{', ';']).any(is_one)))
}

/// The machine code that the driver takes from an image, if there is any for the device.
pub fn machine_code(image: &[u8], device: u32) -> Option<Vec<u8>> {
    newest_cubin(image, |entry| suits(entry, device))
}

pub fn newest_cubin(image: &[u8], fits: impl Fn(&Entry) -> bool) -> Option<Vec<u8>> {
    let entries = fatbin::entries(image).ok()?;
    Some(newest(&entries, Kind::Cubin, fits)?.contents().ok()?.into_owned())
}

pub fn newest_with_ptx(image: &[u8]) -> Option<u32> {
    Some(newest(&fatbin::entries(image).ok()?, Kind::Ptx, |_| true)?.architecture.sm)
}

/// What tells the texts that would be chosen from the images' others, or else why there is none.
pub fn architectures(
    request: &InstrumentRequest,
    compiled_for: Option<u32>,
) -> Vec<Result<(u32, Option<char>), Refusal>> {
    of_each(request, compiled_for, |&Entry { architecture: Architecture { sm, suffix }, .. }| Ok((sm, suffix)))
}

fn text_of_each(request: &InstrumentRequest, compiled_for: Option<u32>) -> Vec<Result<String, Refusal>> {
    of_each(request, compiled_for, text)
}

/// Reads one entry of PTX in each image.
///
/// Code may differ between architectures, and libraries such as CUB size their launches by the one that the kernel was
/// compiled for. So an instrumented kernel made from the PTX of another would not do.
fn of_each<T>(
    request: &InstrumentRequest,
    compiled_for: Option<u32>,
    read: impl Fn(&Entry) -> Result<T, Refusal>,
) -> Vec<Result<T, Refusal>> {
    let device = request.architecture;
    let choose = |image: &[u8]| {
        let entries = fatbin::entries(image)
            .map_err(|error| Refusal::new(format!("its module cannot be read: {error}"), false))?;
        let machine_code = newest(&entries, Kind::Cubin, |entry| suits(entry, device)).map(|entry| entry.architecture);
        let wanted = machine_code.map(|own| compiled_for.filter(|_| request.images.len() == 1).unwrap_or(own.sm));
        let is_same = |entry: &Entry| {
            wanted.is_none_or(|sm| entry.architecture.sm == sm)
                && machine_code.is_none_or(|own| own.suffix == entry.architecture.suffix)
        };
        // What the driver took as it is, it can run.
        let bare = entries.first().filter(|only| entries.len() == 1 && only.kind == Kind::Ptx);
        match newest(&entries, Kind::Ptx, |entry| suits(entry, device) && is_same(entry)).or(bare) {
            Some(entry) => read(entry),
            None => {
                let suffix = machine_code.and_then(|own| own.suffix).map(String::from).unwrap_or_default();
                let name = format!("compute_{}{suffix}", wanted.unwrap_or(device));
                let has_ptx = entries.iter().any(|entry| entry.kind == Kind::Ptx);
                Err(if has_ptx { Obstacle::NoPtxFor(name) } else { Obstacle::NoPtx }
                    .because("its PTX is not of the code that runs here"))
            }
        }
    };
    request.images.iter().map(|image| choose(image)).collect()
}

/// The module's PTX with Taichi's checks mended if it has any, and with a table of its functions if it calls through
/// pointers.
pub fn replacement(request: &InstrumentRequest) -> Option<String> {
    let mut texts = text_of_each(request, None).into_iter().collect::<Result<Vec<_>, _>>().ok()?;
    let mended = if let [only] = &texts[..] { mend_taichi(only) } else { None };
    texts = mended.clone().map_or(texts, |text| vec![text]);
    let is_indirect = |text: &String| text.contains(".callprototype") || text.contains(".calltargets");
    texts.iter().any(is_indirect).then(|| Program::parse(texts).ok()?.with_function_table()).flatten().or(mended)
}
