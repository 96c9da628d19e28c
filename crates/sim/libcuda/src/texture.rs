//! A texture or surface object, as the engine sees it.

use culprit_cuda_abi::textures::{Numbers, Sampling};
use culprit_sim_interpreter::{Channel, Edge, Level, Sampler, Texture};

/// By `CUaddress_mode`.
const EDGES: [Edge; 4] = [Edge::Wrap, Edge::Clamp, Edge::Mirror, Edge::Border];

pub fn for_engine(object: &culprit_sim_device::Texture) -> Option<Texture> {
    let channel = match object.format.channel()? {
        (bytes, Numbers::Unsigned) => Channel::Unsigned(bytes),
        (bytes, Numbers::Signed) => Channel::Signed(bytes),
        (bytes, Numbers::Float) => Channel::Float(bytes),
    };
    let levels = object.levels.iter();
    let levels =
        levels.map(|rows| Level { address: rows.address, pitch: rows.pitch, extent: rows.extent.map(|n| n as u32) });
    let sampler = object.sampling.map(|sampling| sampler(sampling, channel)).unwrap_or_default();
    Some(Texture { levels: levels.collect(), channel, channels: object.format.channels, sampler })
}

fn sampler(sampling: Sampling, channel: Channel) -> Sampler {
    let has = |flag: u32| sampling.flags & flag != 0;
    let promotes = !has(Sampling::READ_AS_INTEGER);
    let gives_floats = match channel {
        Channel::Float(_) => true,
        Channel::Unsigned(bytes) | Channel::Signed(bytes) => promotes && bytes < 4,
    };
    Sampler {
        edges: sampling.address_modes.map(|mode| EDGES[mode as usize % EDGES.len()]),
        border: sampling.border.map(f32::to_bits),
        normalised: has(Sampling::NORMALISED),
        promotes,
        srgb: has(Sampling::SRGB),
        blends_texels: gives_floats && sampling.filter == Sampling::LINEAR,
        blends_levels: gives_floats && sampling.level_filter == Sampling::LINEAR,
        level_bias: sampling.level_bias,
        level_range: sampling.level_range,
    }
}
