//! What a device asks of the linear or pitched memory that a texture object reads from.

use crate::textures::Resource;
use serde::{Deserialize, Serialize};

/// Memory for a texture, with the device's limits for its kind.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TextureMemory {
    pub address: u64,
    pub alignment: u64,
    pub texel_bytes: u64,
    /// In texels.
    pub width: u64,
    pub max_width: u64,
    /// Absent for linear memory.
    pub rows: Option<Rows>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rows {
    pub height: u64,
    pub max_height: u64,
    pub pitch: u64,
    pub max_pitch: u64,
    pub pitch_alignment: u64,
}

/// A rule that is broken.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    Empty,
    TooWide,
    TooHigh(Rows),
    ShortPitch(Rows),
    LongPitch(Rows),
    MisalignedPitch(Rows),
    MisalignedAddress,
}

/// Values of `CUdevice_attribute`.
const ALIGNMENT: i32 = 14;
const PITCH_ALIGNMENT: i32 = 51;
pub const LINEAR_WIDTH: i32 = 69;
const PITCHED_WIDTH: i32 = 70;
const PITCHED_HEIGHT: i32 = 71;
const PITCH: i32 = 72;

impl TextureMemory {
    /// Absent for an array, and when a texel's size or one of the device's attributes is unknown.
    pub fn of(resource: Resource, attribute: impl Fn(i32) -> Option<u64>) -> Option<Self> {
        let Resource { kind, source: address, format, width, height, pitch, .. } = resource;
        let limit = |which| attribute(which).filter(|value| *value > 0);
        let texel_bytes = format.texel_bytes().filter(|_| matches!(format.channels, 1 | 2 | 4))?;
        let (width, max_width, rows) = match kind {
            Resource::LINEAR => (width / texel_bytes, limit(LINEAR_WIDTH)?, None),
            Resource::PITCHED => {
                let (max_height, max_pitch) = (limit(PITCHED_HEIGHT)?, limit(PITCH)?);
                let rows = Rows { height, max_height, pitch, max_pitch, pitch_alignment: limit(PITCH_ALIGNMENT)? };
                (width, limit(PITCHED_WIDTH)?, Some(rows))
            }
            _ => return None,
        };
        Some(Self { address, alignment: limit(ALIGNMENT)?, texel_bytes, width, max_width, rows })
    }

    pub fn row_bytes(&self) -> u64 {
        self.width.saturating_mul(self.texel_bytes)
    }

    /// Each pitch has one flaw at most, which is the likeliest to explain the rest.
    pub fn flaws(&self) -> impl Iterator<Item = Flaw> {
        let pitch = |rows: Rows| match rows.pitch {
            pitch if pitch < self.row_bytes() => Some(Flaw::ShortPitch(rows)),
            pitch if pitch > rows.max_pitch => Some(Flaw::LongPitch(rows)),
            pitch => (!pitch.is_multiple_of(rows.pitch_alignment)).then_some(Flaw::MisalignedPitch(rows)),
        };
        let flaws = [
            (self.width == 0 || self.rows.is_some_and(|rows| rows.height == 0)).then_some(Flaw::Empty),
            (self.width > self.max_width).then_some(Flaw::TooWide),
            self.rows.filter(|rows| rows.height > rows.max_height).map(Flaw::TooHigh),
            self.rows.and_then(pitch),
            (!self.address.is_multiple_of(self.alignment)).then_some(Flaw::MisalignedAddress),
        ];
        flaws.into_iter().flatten()
    }
}
