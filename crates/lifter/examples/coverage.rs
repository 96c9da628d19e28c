//! How many of a library's kernels lift and assemble: `coverage NVDISASM PTXAS LIBRARY SM COUNT`.
//!
//! It takes so many kernels, evenly spread through the library's machine code for that architecture. It fails if any
//! gives PTX that does not assemble.

use culprit_images::cubin::Cubin;
use culprit_images::fatbin::{self, Entry, Kind};
use culprit_lifter::{Decoder, Kernel};
use std::collections::BTreeMap;
use std::process::{Command, ExitCode};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// For one run of `nvdisasm`.
const BATCH: usize = 200;

enum Outcome {
    Assembled,
    Refused(String),
    Rejected(String),
}

struct Tools {
    decoder: Decoder,
    assembler: String,
    sm: u32,
}

impl Tools {
    fn try_all(&self, cubin: &Cubin<'_>, names: &[&str]) -> Vec<Outcome> {
        let (mut outcomes, mut kernels) = (Vec::new(), Vec::new());
        for name in names {
            match Kernel::new(cubin, name) {
                Ok(kernel) => kernels.push((name, kernel)),
                Err(refusal) => outcomes.push(Outcome::Refused(refusal.0)),
            }
        }
        let listings =
            self.decoder.listings(&Vec::from_iter(kernels.iter().map(|(_, kernel)| kernel))).expect("nvdisasm runs");
        outcomes.extend(kernels.iter().zip(listings).map(
            |((name, kernel), listing)| match kernel.lift(&listing, (8, 3)) {
                Ok(ptx) => self.assemble(name, &ptx),
                Err(refusal) => Outcome::Refused(refusal.0),
            },
        ));
        outcomes
    }

    fn assemble(&self, name: &str, ptx: &str) -> Outcome {
        let folder = tempfile::tempdir().expect("there is room for files");
        std::fs::write(folder.path().join("lifted.ptx"), ptx).expect("there is room for files");
        let mut command = Command::new(&self.assembler);
        command.args(["lifted.ptx", "--opt-level=0", &format!("--gpu-name=sm_{}", self.sm)]).current_dir(&folder);
        let output = command.output().expect("ptxas runs");
        match output.status.success() {
            true => Outcome::Assembled,
            false => Outcome::Rejected(format!("{name}: {}", String::from_utf8_lossy(&output.stderr))),
        }
    }
}

/// Applies `work` to each cubin and its number, on all cores.
fn for_each<T: Send>(entries: &[Entry<'_>], work: impl Fn(usize, &Cubin<'_>) -> T + Sync) -> BTreeMap<usize, T> {
    let next = AtomicUsize::new(0);
    let worker = || {
        let numbers =
            std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|number| *number < entries.len());
        let one = |number: usize| work(number, &Cubin::parse(&entries[number].contents().unwrap()).unwrap());
        Vec::from_iter(numbers.map(|number| (number, one(number))))
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..cores).map(|_| scope.spawn(worker)));
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}

fn kernels<'a>(cubin: &Cubin<'a>) -> Vec<&'a str> {
    cubin.functions().iter().filter(|function| function.is_kernel).map(|function| function.name).collect()
}

fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    let [_, decoder, assembler, library, sm, count] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: coverage NVDISASM PTXAS LIBRARY SM COUNT".into());
    };
    let tools = Tools { decoder: Decoder(decoder.into()), assembler: assembler.clone(), sm: sm.parse()? };
    let file = culprit_os::files::map(library.as_ref()).ok_or("the library cannot be read")?;
    let own = |image| {
        let all = fatbin::entries(image).ok()?.into_iter();
        all.filter(|entry| entry.kind == Kind::Cubin && entry.architecture.sm == tools.sm)
            .max_by_key(|it| it.architecture)
    };
    let entries = Vec::from_iter(fatbin::images_in_host_file(&file)?.into_iter().filter_map(own));
    let counts = Vec::from_iter(for_each(&entries, |_, cubin| kernels(cubin).len()).into_values());
    let total: usize = counts.iter().sum();
    let step = (total / count.parse::<usize>()?.max(1)).max(1);
    let outcomes = for_each(&entries, |number, cubin| {
        let numbered = kernels(cubin).into_iter().zip(counts[..number].iter().sum::<usize>()..);
        let names = Vec::from_iter(numbered.filter(|(_, number)| number % step == 0).map(|(name, _)| name));
        Vec::from_iter(names.chunks(BATCH).flat_map(|names| tools.try_all(cubin, names)))
    });
    let (mut tried, mut assembled, mut rejected, mut refusals) = (0, 0, 0, BTreeMap::<String, usize>::new());
    for outcome in outcomes.into_values().flatten() {
        tried += 1;
        match outcome {
            Outcome::Assembled => assembled += 1,
            Outcome::Refused(why) => *refusals.entry(why).or_default() += 1,
            Outcome::Rejected(why) => rejected += (eprintln!("{why}"), 1).1,
        }
    }
    let share = 100.0 * f64::from(assembled) / f64::from(tried);
    println!("sm_{sm}: {assembled} of {tried} kernels lift and assemble ({share:.1}%), out of {total} in all");
    refusals.iter().for_each(|(why, count)| println!("{count:6} refused for {why}"));
    Ok(if rejected == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
