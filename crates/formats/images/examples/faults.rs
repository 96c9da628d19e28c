//! Prints what the reader makes of a GPU core dump: `cargo run --example faults -- FILE`.

use culprit_images::dump::Dump;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let bytes = std::fs::read(std::env::args_os().nth(1).ok_or("usage: faults FILE")?)?;
    let start = std::time::Instant::now();
    let dump = Dump::parse(&bytes)?;
    let faults = dump.faults();
    println!("read in {:?}: {:?} {:?}", start.elapsed(), dump.devices(), dump.damage());
    faults.iter().for_each(|fault| println!("{fault:?}"));
    Ok(())
}
