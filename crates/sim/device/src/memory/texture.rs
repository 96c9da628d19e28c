//! Texture and surface objects.

use super::array::{Rows, texel_bytes};
use crate::boundary::{Ignored, In, Out};
use crate::limit::{USE_A_GPU, unsupported};
use crate::state::{Sim, State};
use crate::work::queue::Ticket;
use crate::{DeviceMemory, Result, Table, device, require};
use culprit_cuda_abi::Code;
use culprit_cuda_abi::texture_rules::{LINEAR_WIDTH, TextureMemory};
use culprit_cuda_abi::textures::{ArrayShape, Format, Resource, Sampling};
use culprit_cuda_abi::types::{Handle, Ordinal};

#[derive(Default)]
pub struct Textures {
    all: Table<Handle, Texture>,
    /// As on a card, the handles are small numbers, which nothing takes for addresses.
    made: Handle,
}

/// A texture or surface object.
#[derive(Clone)]
pub struct Texture {
    /// Finest first.
    pub levels: Vec<Rows>,
    pub format: Format,
    /// A surface has none.
    pub sampling: Option<Sampling>,
    resource: Resource,
    context: Handle,
    /// Once it is destroyed, the work that was queued by then.
    last_users: Option<Vec<Ticket>>,
}

impl Textures {
    pub fn forget_context(&mut self, context: Handle) {
        self.all.retain(|_, texture| texture.context != context);
    }

    fn get(&self, handle: Handle, is_surface: bool) -> Result<&Texture> {
        let fits = |texture: &&Texture| texture.last_users.is_none() && texture.sampling.is_none() == is_surface;
        self.all.get(&handle).filter(fits).ok_or(Code::INVALID_VALUE)
    }
}

impl DeviceMemory {
    pub fn texture(&self, handle: Handle) -> Option<Texture> {
        Sim::lock().memory.textures.all.get(&handle).filter(|texture| texture.context == self.0).cloned()
    }
}

fn limit(attribute: i32) -> u64 {
    device::attribute(attribute, 0).into()
}

impl State {
    /// Where the texels are, what they are, and an array's flags.
    fn texels(&self, resource: Resource) -> Result<(Vec<Rows>, Format, u32)> {
        let Resource { kind, source, format, width, .. } = resource;
        if matches!(kind, Resource::ARRAY | Resource::MIPMAPPED) {
            let arrays = &self.memory.arrays;
            let handles = if kind == Resource::ARRAY { &[source] } else { arrays.levels(source)? };
            let levels = handles.iter().map(|&level| Ok(arrays.get(level)?.rows)).collect::<Result<_>>()?;
            let shape = arrays.get(handles[0])?.shape;
            return Ok((levels, shape.format, shape.flags));
        }
        require(matches!(kind, Resource::LINEAR | Resource::PITCHED))?;
        texel_bytes(format)?;
        let memory = TextureMemory::of(resource, |which| Some(limit(which))).ok_or(Code::INVALID_VALUE)?;
        require(memory.flaws().next().is_none() && self.memory.find(source).is_some())?;
        let (pitch, height) = memory.rows.map_or((width, 1), |rows| (rows.pitch, rows.height));
        let rows = Rows { address: source, pitch, extent: [memory.width, height, 1] };
        Ok((vec![rows], format, 0))
    }

    fn create_texture(&mut self, resource: Resource, sampling: Option<Sampling>) -> Result<Handle> {
        let (context, _) = self.working()?;
        let (levels, format, flags) = self.texels(resource)?;
        if let Some(Sampling { address_modes, filter, flags: reading, .. }) = sampling {
            require(resource.kind == Resource::LINEAR || address_modes.iter().all(|&mode| mode < 4) && filter < 2)?;
            if flags & ArrayShape::CUBEMAP != 0 && reading & Sampling::SEAMLESS != 0 && filter == Sampling::LINEAR {
                unsupported("seamless cubemaps", USE_A_GPU);
            }
        }
        let textures = &mut self.memory.textures;
        textures.made += 1;
        textures.all.insert(textures.made, Texture { levels, format, sampling, resource, context, last_users: None });
        Ok(textures.made)
    }

    /// Programs do this right after a launch, and on a card the kernel still finds the texture.
    fn destroy_texture(&mut self, handle: Handle, is_surface: bool) -> Result {
        self.working()?;
        if handle == 0 {
            return Ok(());
        }
        let context = self.memory.textures.get(handle, is_surface)?.context;
        let users = self.tails(context, |_, _| true);
        self.memory.textures.all.entry(handle).and_modify(|texture| texture.last_users = Some(users));
        let mut textures = std::mem::take(&mut self.memory.textures.all);
        let is_pending = |users: &Vec<Ticket>| users.iter().any(|work| !self.is_done(work));
        textures.retain(|_, texture| texture.last_users.as_ref().is_none_or(is_pending));
        self.memory.textures.all = textures;
        Ok(())
    }
}

exports! {
    fn [cuTexObjectCreate](sim, out: Out<Handle>, resource: In<Resource>, sampling: In<Sampling>, view: Ignored) {
        if !view.is_null() {
            unsupported("textures with a resource view", USE_A_GPU);
        }
        out.fill(|| sim.create_texture(resource.get()?, Some(sampling.get()?)))
    }

    fn [cuSurfObjectCreate](sim, out: Out<Handle>, resource: In<Resource>) {
        require(resource.get()?.kind == Resource::ARRAY)?;
        out.fill(|| sim.create_texture(resource.get()?, None))
    }

    fn [cuTexObjectDestroy](sim, handle: Handle) {
        sim.destroy_texture(handle, false)
    }

    fn [cuSurfObjectDestroy](sim, handle: Handle) {
        sim.destroy_texture(handle, true)
    }

    fn [cuTexObjectGetResourceDesc](sim, out: Out<Resource>, handle: Handle) {
        out.set(sim.memory.textures.get(handle, false)?.resource)
    }

    fn [cuSurfObjectGetResourceDesc](sim, out: Out<Resource>, handle: Handle) {
        out.set(sim.memory.textures.get(handle, true)?.resource)
    }

    fn [cuTexObjectGetTextureDesc](sim, out: Out<Sampling>, handle: Handle) {
        out.set(sim.memory.textures.get(handle, false)?.sampling.unwrap_or_default())
    }

    fn [cuDeviceGetTexture1DLinearMaxWidth](sim, out: Out<u64>, format: u32, channels: u32, device: Ordinal) {
        sim.device(device)?;
        texel_bytes(Format { format, channels })?;
        out.set(limit(LINEAR_WIDTH))
    }
}
