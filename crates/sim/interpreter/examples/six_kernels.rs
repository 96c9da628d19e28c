//! Times the kernels of `bench/six_kernels.cu` on the engine alone, for profiling it without a driver around it.
//!
//!     CULPRIT_TEST_NVCC=... cargo run --release -p culprit-sim-interpreter --example six_kernels [portable|256] [KERNEL...]

#[path = "../tests/common/mod.rs"]
mod common;

use common::{Device, Shape, line};
use culprit_sim_interpreter::Vectors;
use std::time::Instant;

fn main() {
    let Some(ptx) = common::compile("../../../bench/six_kernels.cu", &[]) else { return };
    let mut wanted: Vec<_> = std::env::args().skip(1).collect();
    let device = Device::default();
    let mut module = device.load(&[&ptx]);
    for (name, vectors) in [("portable", Vectors::Portable), ("256", Vectors::Bits256)] {
        if wanted.extract_if(.., |word| word == name).count() > 0 {
            module.limit_vectors(vectors);
        }
    }

    let (n, particles) = (1u32 << 24, 1u32 << 19);
    let random = |index: u32| {
        ((u64::from(index) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29).wrapping_mul(0xbf58_476d_1ce4_e5b9)
            >> 33) as u32
    };
    let fractions: Vec<_> = (0..n).map(|index| (random(index) % 1024) as f32 / 1024.0).collect();
    let (x, y) = (device.upload(&fractions), device.upload(&fractions));
    let near: Vec<_> = (0..n).map(|entry| (entry / 32 + random(entry) % 512) % particles).collect();
    let (near, bins) = (device.upload(&near), device.zeroed(1024));
    let tiles = |side: u32| Shape { grid: [side / 16, side / 16, 1], block: [16, 16, 1], ..line(1, 1) };
    let kernels = [
        ("saxpy", line(n / 256, 256), vec![n.into(), 2.5f32.to_bits().into(), x, y]),
        ("stencil", tiles(4096), vec![4096, x, y]),
        ("matmul", tiles(1024), vec![1024, x, x + (8 << 20), y]),
        ("density", line(particles / 256, 256), vec![particles.into(), x, near, y]),
        ("histogram", line(n / 256, 256), vec![n.into(), near, bins]),
        ("reduction", line(n / 256, 256), vec![n.into(), x, y]),
    ];
    for (name, shape, arguments) in
        kernels.iter().filter(|(name, ..)| wanted.is_empty() || wanted.iter().any(|word| word == name))
    {
        let time = |_| {
            let start = Instant::now();
            device.run(&module, name, *shape, arguments).unwrap();
            start.elapsed()
        };
        println!("{name:10} {:.6}", (0..7).map(time).min().unwrap_or_default().as_secs_f64());
    }
    let start = Instant::now();
    (0..100_000).for_each(|_| device.run(&module, "saxpy", line(1, 32), &[32, 0, x, y]).unwrap());
    println!("one warp   {:.9}", start.elapsed().as_secs_f64() / 1e5);
}
