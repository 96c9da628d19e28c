//! A card as NVML shows it. The simulator's driver describes one to its runtime, which has NVML's calls.

/// What `culprit_sim_card` gives.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Card {
    /// Padded with nulls.
    pub name: [u8; 32],
    pub uuid: [u8; 16],
    pub bus: u32,
    /// Compute capability times ten.
    pub architecture: u32,
    pub total_bytes: u64,
    pub used_bytes: u64,
    /// Whether this process has a context on it.
    pub is_in_use: bool,
    pub is_busy: bool,
}

/// As the driver's tools and variables name a GPU.
pub fn card_name(uuid: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(uuid));
    format!("GPU-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
}
