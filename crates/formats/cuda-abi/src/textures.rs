//! The driver's descriptions of arrays, textures and surfaces.

/// Values of `CUarray_format`. Each has the bytes of a channel, and its `cudaChannelFormatKind`.
pub const FORMATS: [(u32, u32, Numbers); 8] = [
    (0x01, 1, Numbers::Unsigned),
    (0x02, 2, Numbers::Unsigned),
    (0x03, 4, Numbers::Unsigned),
    (0x08, 1, Numbers::Signed),
    (0x09, 2, Numbers::Signed),
    (0x0a, 4, Numbers::Signed),
    (0x10, 2, Numbers::Float),
    (0x20, 4, Numbers::Float),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Numbers {
    Signed,
    Unsigned,
    Float,
}

/// What a texel is. These two fields are adjacent in every struct that says so.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Format {
    pub format: u32,
    pub channels: u32,
}

impl Format {
    /// A channel's bytes and kind, unless the format is a compressed or packed one.
    pub fn channel(self) -> Option<(u32, Numbers)> {
        FORMATS.iter().find(|known| known.0 == self.format).map(|&(_, bytes, numbers)| (bytes, numbers))
    }

    pub fn texel_bytes(self) -> Option<u64> {
        Some(u64::from(self.channel()?.0) * u64::from(self.channels))
    }
}

/// `CUDA_ARRAY3D_DESCRIPTOR`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ArrayShape {
    /// Zero along an axis that the array lacks.
    pub extent: [u64; 3],
    pub format: Format,
    pub flags: u32,
}

impl ArrayShape {
    pub const LAYERED: u32 = 1;
    pub const SURFACE: u32 = 2;
    pub const CUBEMAP: u32 = 4;
}

/// `CUDA_RESOURCE_DESC`, with the union's members laid over each other.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Resource {
    pub kind: u32,
    /// An array, a mipmapped array or an address.
    pub source: u64,
    pub format: Format,
    /// Bytes of linear memory, or texels in a row of pitched memory.
    pub width: u64,
    pub height: u64,
    pub pitch: u64,
    pub reserved: [u64; 12],
}

impl Resource {
    pub const ARRAY: u32 = 0;
    pub const MIPMAPPED: u32 = 1;
    pub const LINEAR: u32 = 2;
    pub const PITCHED: u32 = 3;
}

/// `CUDA_TEXTURE_DESC`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Sampling {
    pub address_modes: [u32; 3],
    pub filter: u32,
    pub flags: u32,
    pub anisotropy: u32,
    pub level_filter: u32,
    pub level_bias: f32,
    pub level_range: [f32; 2],
    pub border: [f32; 4],
    pub reserved: [u32; 12],
}

impl Sampling {
    /// Values of `CUfilter_mode`.
    pub const LINEAR: u32 = 1;

    pub const READ_AS_INTEGER: u32 = 0x01;
    pub const NORMALISED: u32 = 0x02;
    pub const SRGB: u32 = 0x10;
    pub const PLAIN_TRILINEAR: u32 = 0x20;
    pub const SEAMLESS: u32 = 0x40;
}
