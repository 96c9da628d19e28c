//! Describes the installed cards for NVML, which needs no `cuInit`, works after `fork`, and sees hidden cards too.

use crate::boundary::Out;
use crate::state::{Sim, is_closed};
use crate::{Result, device};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::card::Card;
use culprit_cuda_abi::types::Ordinal;

fn describe(index: usize) -> Result<Card> {
    let installed = device::installed()?;
    // A forked child may find the lock held, and has no contexts.
    let sim = (!is_closed()).then(Sim::lock).filter(|sim| !sim.devices.is_empty());
    let visible = match &sim {
        Some(sim) => sim.devices.iter().map(|device| device.card).collect(),
        None => device::visible(installed).unwrap_or_default(),
    };
    // A device's identity comes from its ordinal, and the hidden cards get the ones that are left.
    let hidden = (0..installed).filter(|card| !visible.contains(card));
    let place = visible.iter().copied().chain(hidden).position(|card| card == index).ok_or(Code::INVALID_DEVICE)?;
    let ordinal = place as Ordinal;
    let mut card = Card {
        uuid: device::uuid(ordinal),
        bus: device::bus(ordinal),
        architecture: device::ARCHITECTURE,
        total_bytes: device::total_bytes()? as u64,
        ..Card::default()
    };
    card.name[..device::NAME.len()].copy_from_slice(device::NAME.as_bytes());
    if let Some(sim) = &sim
        && let Some(device) = sim.devices.get(place)
    {
        let contexts = || sim.contexts.iter().filter(|(_, context)| context.device == ordinal);
        (card.total_bytes, card.used_bytes) = (device.total_bytes as u64, device.used_bytes as u64);
        card.is_in_use = contexts().next().is_some();
        card.is_busy = contexts().any(|(&context, _)| !sim.tails(context, |_, _| true).is_empty());
    }
    Ok(card)
}

/// Fails with `CUDA_ERROR_INVALID_DEVICE` past the last card.
///
/// # Safety
/// `out` is null or has room for a card.
#[unsafe(no_mangle)]
unsafe extern "C" fn culprit_sim_card(out: Out<Card>, index: usize) -> Code {
    let _hidden = culprit_os::sanitizer::hide();
    out.fill(|| describe(index)).err().unwrap_or(Code::SUCCESS)
}
