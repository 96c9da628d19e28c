//! The calls that the table lacks, such as those of a later driver. Their names are all that is known of them.
//!
//! The interposer exports spare functions, which are given these names when it is installed over a driver.

use crate::{Role, variants};

/// How a spare's name starts. The rest only makes room for another.
pub const SPARE_PREFIX: &str = "culprit_spare_";

/// Calls that change none of the program's memory and order none of its work. Some are made from inside the driver's
/// callbacks, or before CUDA has started.
const HARMLESS: [&str; 6] = ["cuCheckpoint", "cuCoredump", "cuDriverGet", "cuGetError", "cuGetExportTable", "cuLogs"];

/// A call that gets one of these does more than ask.
const MORE_THAN_ASKING: [&str; 10] =
    ["Address", "And", "Async", "DevicePointer", "Global", "Handle", "Ipc", "Launch", "Managed", "Mapped"];

/// Whether a call that the table lacks may write memory or order work, so that the interposer must know when it is
/// made.
pub fn matters(symbol: &str) -> bool {
    let name = symbol.split('_').next().unwrap_or_default();
    let is_call = name.strip_prefix("cu").is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_uppercase()));
    let only_asks = variants::named(name).any(|call| call.role() == Role::Query)
        || name.starts_with("cuOccupancy")
        || (name.contains("Get") && !MORE_THAN_ASKING.iter().any(|word| name.contains(word)));
    is_call && !only_asks && !HARMLESS.iter().any(|start| name.starts_with(start))
}

pub fn launches(symbol: &str) -> bool {
    symbol.contains("Launch") && !symbol.contains("HostFunc")
}

pub fn may_begin_capture(symbol: &str) -> bool {
    (symbol.contains("apture") && !symbol.contains("End")) || symbol.contains("Begin")
}

/// Whether a buffer that it is given may be gone afterwards, or have another size.
pub fn may_free(symbol: &str) -> bool {
    ["Close", "Free", "Realloc", "Release", "Resize", "Unmap", "Unregister"].iter().any(|word| symbol.contains(word))
}

/// Whether it may refuse any memory but managed memory.
pub fn may_need_managed_memory(symbol: &str) -> bool {
    ["Advise", "Attach", "Discard", "Free", "Prefetch"].iter().any(|word| symbol.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_questions_do_not_matter() {
        let acts = ["cuMemFillAsync_ptsz", "cuStreamQuery_v2", "cuIpcGetMemHandle_v2", "cuModuleGetGlobal_v3"];
        assert_eq!(acts.map(matters), [true; 4]);
        let others = ["cuDeviceGetColour", "cuStreamIsCapturing_v2", "cuLogsCurrent", "cudbgApiInit"];
        assert_eq!(others.map(matters), [false; 4]);
    }
}
