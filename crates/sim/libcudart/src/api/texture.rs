//! Texture and surface objects.

use super::array::{Channels, shape_of};
use crate::boundary::{In, Out, Word};
use crate::release::{self, Release};
use crate::{Result, context};
use culprit_cuda_abi::textures::{Format, Numbers, Resource, Sampling};
use culprit_cuda_abi::types::Handle;
use culprit_cuda_abi::{Code, answer};

const INVALID_FILTER_SETTING: Code = Code(26);
const INVALID_NORM_SETTING: Code = Code(27);

/// The part of `cudaResourceDesc` that every release has.
#[repr(C)]
#[derive(Clone, Copy)]
struct Source {
    kind: u32,
    source: u64,
    channels: Channels,
    width: u64,
    height: u64,
    pitch: u64,
}

/// `cudaTextureDesc` as CUDA 11 has it. A flag for seamless cubemaps now follows.
#[repr(C)]
#[derive(Clone, Copy)]
struct Reading {
    address_modes: [u32; 3],
    filter: u32,
    promotes: u32,
    srgb: u32,
    border: [f32; 4],
    normalised: u32,
    anisotropy: u32,
    level_filter: u32,
    level_bias: f32,
    level_range: [f32; 2],
    plain_trilinear: u32,
}

impl Source {
    fn for_driver(self) -> Result<Resource> {
        let Self { kind, source, channels, width, height, pitch } = self;
        let bare = Resource { kind, source, ..Resource::default() };
        Ok(match kind {
            Resource::LINEAR => Resource { format: channels.for_driver()?, width, ..bare },
            Resource::PITCHED => Resource { format: channels.for_driver()?, width, height, pitch, ..bare },
            _ => bare,
        })
    }
}

impl From<Resource> for Source {
    fn from(Resource { kind, source, format, width, height, pitch, .. }: Resource) -> Self {
        let channels = if kind < Resource::LINEAR { Channels::default() } else { format.into() };
        Self { kind, source, channels, width, height, pitch }
    }
}

fn format_of(resource: Resource) -> Result<Format> {
    let array = match resource.kind {
        Resource::ARRAY => resource.source,
        Resource::MIPMAPPED => answer(|out| cu!(cuMipmappedArrayGetLevel(out, resource.source, 0)))?,
        _ => return Ok(resource.format),
    };
    Ok(shape_of(array)?.format)
}

fn has_seamless_flag() -> bool {
    release::oldest() >= Release::Cuda12
}

fn sampling(given: In<Reading>, resource: Resource) -> Result<Sampling> {
    let reading = given.get()?;
    let Reading { address_modes, filter, anisotropy, level_filter, level_bias, level_range, border, .. } = reading;
    let seamless = if has_seamless_flag() { given.member(size_of::<Reading>()).get()? } else { 0_u32 };
    match format_of(resource)?.channel() {
        Some((_, Numbers::Float)) | None => {}
        Some((4, _)) if reading.promotes != 0 => return Err(INVALID_NORM_SETTING),
        Some(_) if reading.promotes == 0 && filter == Sampling::LINEAR && resource.kind != Resource::LINEAR => {
            return Err(INVALID_FILTER_SETTING);
        }
        Some(_) => {}
    }
    let flags = [
        (Sampling::READ_AS_INTEGER, reading.promotes == 0),
        (Sampling::NORMALISED, reading.normalised != 0),
        (Sampling::SRGB, reading.srgb != 0),
        (Sampling::PLAIN_TRILINEAR, reading.plain_trilinear != 0),
        (Sampling::SEAMLESS, seamless != 0),
    ];
    let (flags, reserved) = (flags.iter().filter(|flag| flag.1).map(|flag| flag.0).sum(), [0; 12]);
    Ok(Sampling { address_modes, filter, flags, anisotropy, level_filter, level_bias, level_range, border, reserved })
}

fn describe(out: Out<Reading>, sampling: Sampling) -> Result {
    let Sampling { address_modes, filter, anisotropy, level_filter, level_bias, level_range, border, .. } = sampling;
    let has = |flag: u32| u32::from(sampling.flags & flag != 0);
    out.set(Reading {
        address_modes,
        filter,
        promotes: 1 - has(Sampling::READ_AS_INTEGER),
        srgb: has(Sampling::SRGB),
        border,
        normalised: has(Sampling::NORMALISED),
        anisotropy,
        level_filter,
        level_bias,
        level_range,
        plain_trilinear: has(Sampling::PLAIN_TRILINEAR),
    })?;
    if has_seamless_flag() { out.member(size_of::<Reading>()).set(has(Sampling::SEAMLESS)) } else { Ok(()) }
}

exports! {
    fn [cudaCreateTextureObject cudaCreateTextureObject_v2](
        out: Out<Handle>, source: In<Source>, reading: In<Reading>, view: Word,
    ) {
        context::bind()?;
        let resource = source.get()?.for_driver()?;
        cu!(cuTexObjectCreate(out, &resource, &sampling(reading, resource)?, view))
    }

    fn [cudaCreateSurfaceObject](out: Out<Handle>, source: In<Source>) {
        context::bind()?;
        cu!(cuSurfObjectCreate(out, &source.get()?.for_driver()?))
    }

    fn [cudaGetTextureObjectResourceDesc](out: Out<Source>, texture: Handle) {
        context::bind()?;
        out.set(answer::<Resource>(|out| cu!(cuTexObjectGetResourceDesc(out, texture)))?.into())
    }

    fn [cudaGetSurfaceObjectResourceDesc](out: Out<Source>, surface: Handle) {
        context::bind()?;
        out.set(answer::<Resource>(|out| cu!(cuSurfObjectGetResourceDesc(out, surface)))?.into())
    }

    fn [cudaGetTextureObjectTextureDesc cudaGetTextureObjectTextureDesc_v2](out: Out<Reading>, texture: Handle) {
        context::bind()?;
        describe(out, answer(|out| cu!(cuTexObjectGetTextureDesc(out, texture)))?)
    }
}

forward! {
    [cudaDestroyTextureObject] = cuTexObjectDestroy(texture);
    [cudaDestroySurfaceObject] = cuSurfObjectDestroy(surface);
}
