//! A small particle simulation on the CUDA driver API, with a real bug.
//!
//! The walls clamp each coordinate, so two discs that are pressed into the corner end up at exactly the same point.
//! `collide` then divides zero by zero. The NaN passes the walls' comparisons, and in the next step `bin_particles`
//! converts it to the most negative integer and uses that as a cell index. The host hears of it from a later copy.

mod cuda;
mod ptx;

use cuda::Cuda;
use std::path::Path;
use std::process::ExitCode;

/// The device code, for the caller to write where [`run`] is told that it is.
pub const SOURCE: &str = include_str!("../particles.cu");

/// As in the device code.
const CELLS: usize = 32 * 32;
const CELL_CAPACITY: usize = 16;

const PARTICLES_PER_SIDE: usize = 20;
const PARTICLES: usize = PARTICLES_PER_SIDE * PARTICLES_PER_SIDE;
const SPACING: f64 = 1.05;
const STEPS: u32 = 400;
const STEPS_PER_REPORT: u32 = 20;
const TIME_STEP: f64 = 0.02;

/// Runs the simulation on whichever driver the loader finds, until it fails. Line numbers in a report will
/// refer to `source_path`.
pub fn run(source_path: &Path) -> ExitCode {
    match simulate(source_path) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            eprintln!("particles: {failure}");
            ExitCode::FAILURE
        }
    }
}

/// A square of discs in the upper right of the box, with every other row shifted.
fn starting_positions() -> Vec<[f64; 2]> {
    let place = |index: usize| {
        let (row, column) = (index / PARTICLES_PER_SIDE, index % PARTICLES_PER_SIDE);
        [8.0 + SPACING * (column as f64 + 0.5 * (row % 2) as f64), 9.0 + SPACING * row as f64]
    };
    (0..PARTICLES).map(place).collect()
}

fn simulate(source_path: &Path) -> Result<(), String> {
    let cuda = Cuda::open()?;
    let module = cuda.load(&ptx::with_source_at(source_path))?;
    let kernel = |name| cuda.function(module, ptx::mangled(name));
    let (bin_particles, collide, advance) = (kernel("bin_particles")?, kernel("collide")?, kernel("advance")?);

    let mut velocities = vec![[0.0f64; 2]; PARTICLES];
    let position = cuda.upload(&starting_positions())?;
    let velocity = cuda.upload(&velocities)?;
    let cell_count = cuda.upload(&[0i32; CELLS])?;
    let cell_members = cuda.upload(&vec![0i32; CELLS * CELL_CAPACITY])?;
    let (particles, dt) = (PARTICLES as u64, TIME_STEP.to_bits());

    println!("particles: {PARTICLES} discs, {STEPS} steps");
    for step in 1..=STEPS {
        cuda.clear(cell_count, CELLS)?;
        cuda.launch(bin_particles, PARTICLES, [position, cell_count, cell_members, particles])?;
        cuda.launch(collide, PARTICLES, [position, velocity, cell_count, cell_members, particles, dt])?;
        cuda.launch(advance, PARTICLES, [position, velocity, particles, dt])?;
        if step % STEPS_PER_REPORT == 0 {
            cuda.download(&mut velocities, velocity)?;
            let energy: f64 = velocities.iter().map(|[x, y]| (x * x + y * y) / 2.0).sum();
            println!("step {step:3}: kinetic energy {energy:8.1}");
        }
    }
    Ok(())
}
