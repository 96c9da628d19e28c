//! Textures, and how a coordinate becomes a value, as the "Texture Fetching" appendix of the CUDA guide has it.

use crate::softfloat::F16;

/// What a texture or surface object stands for.
#[derive(Clone, Debug)]
pub struct Texture {
    /// Finest first. There is at least one.
    pub levels: Vec<Level>,
    pub channel: Channel,
    /// 1, 2 or 4.
    pub channels: u32,
    pub sampler: Sampler,
}

/// Rows of texels in device memory.
#[derive(Clone, Copy, Debug)]
pub struct Level {
    pub address: u64,
    pub pitch: u64,
    /// The last also counts layers and a cube's faces. None is zero.
    pub extent: [u32; 3],
}

/// The type of a texel's parts, with its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    Unsigned(u32),
    Signed(u32),
    Float(u32),
}

/// What lies outside a texture.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Edge {
    Wrap,
    #[default]
    Clamp,
    Mirror,
    Border,
}

#[derive(Clone, Debug, Default)]
pub struct Sampler {
    pub edges: [Edge; 3],
    pub border: [u32; 4],
    /// Whether coordinates run from 0 to 1.
    pub normalised: bool,
    /// Whether 8-bit and 16-bit integers are read as floats from 0 or -1 to 1.
    pub promotes: bool,
    pub srgb: bool,
    pub blends_texels: bool,
    pub blends_levels: bool,
    pub level_bias: f32,
    pub level_range: [f32; 2],
}

/// The bits of four channels.
pub type Texel = [u32; 4];

/// Reads that many bytes at a device address, or records a fault.
pub type Reader<'a> = dyn FnMut(u64, u32) -> Option<u128> + 'a;

/// A place in a texture. Along the axes after the first `axes`, only the layer matters.
#[derive(Clone, Copy)]
pub struct Point {
    pub at: [f32; 3],
    pub axes: usize,
    pub layer: u32,
    pub on_cube: bool,
}

impl Point {
    /// Where a direction meets the faces of the cube numbered `cube`.
    pub fn towards([x, y, z]: [f32; 3], cube: u32) -> Self {
        let (face, major, s, t) = if x.abs() > y.abs() && x.abs() > z.abs() {
            if x >= 0.0 { (0, x, -z, -y) } else { (1, -x, z, -y) }
        } else if y.abs() > z.abs() {
            if y >= 0.0 { (2, y, x, z) } else { (3, -y, x, -z) }
        } else if z >= 0.0 {
            (4, z, x, -y)
        } else {
            (5, -z, -x, -y)
        };
        let at = [(s / major + 1.0) / 2.0, (t / major + 1.0) / 2.0, 0.0];
        Self { at, axes: 2, layer: cube.saturating_mul(6).saturating_add(face), on_cube: true }
    }
}

impl Edge {
    fn resolve(self, index: i64, size: u32) -> Option<u32> {
        let size = i64::from(size);
        let inside = match self {
            Edge::Wrap => index.rem_euclid(size),
            Edge::Clamp => index.clamp(0, size - 1),
            Edge::Mirror => index.rem_euclid(2 * size).min((-1 - index).rem_euclid(2 * size)),
            Edge::Border => Some(index).filter(|index| (0..size).contains(index))?,
        };
        Some(inside as u32)
    }
}

impl Level {
    /// The address of a byte of a row.
    pub fn locate(&self, x_bytes: u64, y: u32, z: u32) -> u64 {
        let row = u64::from(z) * u64::from(self.extent[1]) + u64::from(y);
        self.address.wrapping_add(row.wrapping_mul(self.pitch)).wrapping_add(x_bytes)
    }
}

/// A coordinate's whole part, and its fraction in the eight bits that the hardware keeps.
fn split(coordinate: f64) -> (i64, f64) {
    let fixed = i64::from((coordinate * 256.0).round().clamp(i32::MIN.into(), i32::MAX.into()) as i32);
    (fixed >> 8, (fixed & 255) as f64 / 256.0)
}

/// The weighted sum of texels of floats.
fn blend(parts: impl Iterator<Item = (f64, Option<Texel>)>) -> Option<Texel> {
    let mut sum = [0.0; 4];
    for (weight, texel) in parts {
        sum.iter_mut().zip(texel?).for_each(|(sum, bits)| *sum += weight * f64::from(f32::from_bits(bits)));
    }
    Some(sum.map(|value| (value as f32).to_bits()))
}

fn linear_from_srgb(value: f32) -> f32 {
    if value <= 0.04045 { value / 12.92 } else { ((value + 0.055) / 1.055).powf(2.4) }
}

impl Texture {
    pub fn texel_bytes(&self) -> u32 {
        let (Channel::Unsigned(bytes) | Channel::Signed(bytes) | Channel::Float(bytes)) = self.channel;
        bytes * self.channels
    }

    fn decode(&self, stored: u128) -> Texel {
        let bits = 8 * self.texel_bytes() / self.channels;
        let (largest, promotes) = (u32::MAX >> (32 - bits), self.sampler.promotes && bits < 32);
        let channel = |index: u32| {
            let raw = (stored >> (index * bits)) as u32 & largest;
            let signed = (raw << (32 - bits)) as i32 >> (32 - bits);
            match self.channel {
                Channel::Float(2) => (F16.widen(raw.into()) as f32).to_bits(),
                Channel::Unsigned(_) if promotes => {
                    let value = raw as f32 / largest as f32;
                    if self.sampler.srgb && index < 3 { linear_from_srgb(value) } else { value }.to_bits()
                }
                Channel::Signed(_) if promotes => (signed as f32 / (largest / 2) as f32).max(-1.0).to_bits(),
                Channel::Signed(_) => signed as u32,
                _ => raw,
            }
        };
        [0, 1, 2, 3].map(|index| if index < self.channels { channel(index) } else { 0 })
    }

    fn texel(&self, level: &Level, [x, y, z]: [u32; 3], read: &mut Reader) -> Option<Texel> {
        let bytes = self.texel_bytes();
        Some(self.decode(read(level.locate(u64::from(x) * u64::from(bytes), y, z), bytes)?))
    }

    /// The texel at whole coordinates, as `tex1Dfetch` reads it: zero outside.
    pub fn fetch(&self, index: [u32; 3], read: &mut Reader) -> Option<Texel> {
        let level = &self.levels[0];
        let inside = index.iter().zip(level.extent).all(|(&index, size)| index < size);
        if inside { self.texel(level, index, read) } else { Some([0; 4]) }
    }

    /// The texel that stands for one which may lie outside.
    fn near(&self, level: &Level, point: Point, index: [i64; 3], read: &mut Reader) -> Option<Texel> {
        let mut inside = [0, 0, point.layer.min(level.extent[2] - 1)];
        for axis in 0..point.axes {
            let edge = match self.sampler.edges[axis] {
                _ if point.on_cube => Edge::Clamp,
                Edge::Wrap | Edge::Mirror if !self.sampler.normalised => Edge::Clamp,
                edge => edge,
            };
            match edge.resolve(index[axis], level.extent[axis]) {
                Some(index) => inside[axis] = index,
                None => return Some(self.sampler.border),
            }
        }
        self.texel(level, inside, read)
    }

    /// A point's coordinates in texels.
    fn scale(&self, level: &Level, point: Point) -> [f64; 3] {
        let normalised = self.sampler.normalised || point.on_cube;
        [0, 1, 2].map(|axis| f64::from(point.at[axis] * if normalised { level.extent[axis] as f32 } else { 1.0 }))
    }

    fn sample_level(&self, level: usize, point: Point, read: &mut Reader) -> Option<Texel> {
        let level = &self.levels[level];
        let at = self.scale(level, point);
        if !self.sampler.blends_texels {
            return self.near(level, point, at.map(|at| (at.floor() as i32).into()), read);
        }
        let first = at.map(|at| split(at - 0.5));
        let corners = (0..1 << point.axes).map(|corner: i64| {
            let share = |axis: usize| if corner >> axis & 1 == 1 { first[axis].1 } else { 1.0 - first[axis].1 };
            ((0..point.axes).map(share).product(), [0, 1, 2].map(|axis| first[axis].0 + (corner >> axis & 1)))
        });
        // A neighbour with no weight must not bring its NaN along.
        let corners = corners.filter(|&(weight, _): &(f64, _)| weight > 0.0);
        blend(corners.map(|(weight, index)| (weight, self.near(level, point, index, read))))
    }

    /// `detail` is the level, and may lie between two.
    pub fn sample(&self, point: Point, detail: f32, read: &mut Reader) -> Option<Texel> {
        let [least, most] = self.sampler.level_range;
        let detail = detail.max(least).min(most).min(self.levels.len() as f32 - 1.0).max(0.0);
        match split(detail.into()) {
            (level, share) if self.sampler.blends_levels && share > 0.0 => {
                let pair = [(1.0 - share, level), (share, level + 1)].into_iter();
                blend(pair.map(|(weight, level)| (weight, self.sample_level(level as usize, point, read))))
            }
            _ => self.sample_level(detail.round() as usize, point, read),
        }
    }

    /// One channel of each of the four texels that blending would use.
    pub fn gather(&self, point: Point, channel: usize, read: &mut Reader) -> Option<Texel> {
        let level = &self.levels[0];
        let [x, y, _] = self.scale(level, point).map(|at| split(at - 0.5).0);
        let mut gathered = [0; 4];
        for (part, [right, down]) in gathered.iter_mut().zip([[0, 1], [1, 1], [1, 0], [0, 0]]) {
            *part = self.near(level, point, [x + right, y + down, 0], read)?[channel];
        }
        Some(gathered)
    }

    /// The level at which the longer of two steps spans one texel.
    pub fn detail(&self, steps: [[f32; 3]; 2]) -> f32 {
        let length = |at| {
            let step = self.scale(&self.levels[0], Point { at, axes: 3, layer: 0, on_cube: false });
            step.iter().map(|part| part * part).sum::<f64>().sqrt()
        };
        length(steps[0]).max(length(steps[1])).log2() as f32 + self.sampler.level_bias
    }
}
