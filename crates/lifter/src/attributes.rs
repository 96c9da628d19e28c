//! What the compiler has noted in `.nv.info` about a section's code.

use crate::Result;
use std::collections::HashMap;

const MAX_THREADS: u8 = 0x05;
const REQUIRED_THREADS: u8 = 0x10;
const GROUP_INSTRUCTIONS: u8 = 0x28;
const GROUP_MASKS: u8 = 0x29;
const COMPILERS_WARP_INSTRUCTIONS: u8 = 0x31;
const WIDENED_LOADS: u8 = 0x44;
/// These say nothing that the code does not. Most list instructions for a debugger, or the driver's work-arounds.
const NEEDLESS: [u8; 34] = [
    0x04, 0x0a, 0x0f, 0x11, 0x12, 0x17, 0x19, 0x1b, 0x1c, 0x1d, 0x1e, 0x23, 0x2a, 0x2b, 0x2e, 0x2f, 0x30, 0x34, 0x35,
    0x36, 0x37, 0x38, 0x39, 0x45, 0x46, 0x4a, 0x4c, 0x50, 0x54, 0x55, 0x5f, 0x66, 0x6b, 0x6d,
];
const REFUSED: [(&[u8], &str); 2] =
    [(&[0x3d, 0x3e, 0x3f], "a cluster of blocks"), (&[0x41, 0x42], "a use of the system's own shared memory")];
/// Above the number of the register that holds a mask.
const IN_REGISTER: u32 = 0x0500_0000;

/// About one instruction.
#[derive(Clone, Copy, PartialEq)]
pub enum Note {
    /// It is one of the source's `.sync` instructions, whose mask is in this register if it is kept.
    Group(Option<u8>),
    /// It is one of those or the compiler's own. CUDA 11 lists no masks, and nor do 12.0 to 12.2 for sm_90.
    GroupWithoutMask,
    /// The compiler has made it, for whichever lanes are active.
    ActiveLanes,
    /// It is a load of more than the source asked for. There is a bit for each byte that the source did ask for.
    Widened(u32),
}

#[derive(Default)]
pub struct Attributes {
    /// By offset.
    pub notes: HashMap<usize, Note>,
    /// The kernel's launch bounds, as PTX.
    pub tuning: String,
}

impl Attributes {
    pub fn read<'a>(records: impl Iterator<Item = (u8, &'a [u8])>) -> Result<Self> {
        let (mut all, mut groups, mut masks) = (Self::default(), Vec::new(), Vec::new());
        for (tag, value) in records {
            let words = Vec::from_iter(value.as_chunks().0.iter().copied().map(u32::from_le_bytes));
            match (tag, &words[..]) {
                (MAX_THREADS, [x, y, z]) => all.tuning = format!(".maxntid {x}, {y}, {z}\n"),
                (REQUIRED_THREADS, [x, y, z]) => all.tuning = format!(".reqntid {x}, {y}, {z}\n"),
                (GROUP_INSTRUCTIONS, _) => groups.extend(words),
                (GROUP_MASKS, _) => masks.extend(words),
                (COMPILERS_WARP_INSTRUCTIONS, _) => {
                    all.notes.extend(words.iter().map(|at| (*at as usize, Note::ActiveLanes)))
                }
                (WIDENED_LOADS, _) => {
                    all.notes.extend(words.as_chunks().0.iter().map(|[at, used]| (*at as usize, Note::Widened(*used))))
                }
                _ if NEEDLESS.contains(&tag) => {}
                _ if let Some((_, what)) = REFUSED.iter().find(|(tags, _)| tags.contains(&tag)) => refuse!("{what}"),
                _ => refuse!("the attribute {tag:#x}"),
            }
        }
        for (index, at) in groups.into_iter().enumerate() {
            let note = match masks.get(index) {
                None => Note::GroupWithoutMask,
                Some(&u32::MAX) => Note::Group(None),
                Some(mask) if let Ok(number) = u8::try_from(mask ^ IN_REGISTER) => Note::Group(Some(number)),
                Some(mask) => refuse!("a warp's mask in the register {mask:#x}"),
            };
            // CUDA 12.3 lists the compiler's own here too.
            all.notes.entry(at as usize).or_insert(note);
        }
        Ok(all)
    }
}
