//! Prints a kernel's machine code as PTX: `lift NVDISASM FILE.cubin KERNEL`.

use culprit_images::cubin::Cubin;
use culprit_lifter::{Decoder, Kernel};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, decoder, file, name] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: lift NVDISASM FILE.cubin KERNEL".into());
    };
    let bytes = std::fs::read(file)?;
    let kernel = Kernel::new(&Cubin::parse(&bytes)?, name).map_err(|refusal| refusal.0)?;
    let listings = Decoder(decoder.into()).listings(&[&kernel])?;
    print!("{}", kernel.lift(&listings[0], (8, 3)).map_err(|refusal| refusal.0)?);
    Ok(())
}
