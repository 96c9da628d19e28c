//! Finds instructions in a cubin, and loads one as the driver does.

use crate::STACK_LIMIT;

const CODE_BASE: u64 = 0x7f00_1000_0000;
const DATA_BASE: u64 = 0x7f00_2000_0000;

fn get(bytes: &[u8], at: usize, width: usize) -> u64 {
    bytes[at..at + width].iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

fn put(bytes: &mut [u8], at: usize, value: u64) {
    bytes[at..at + 8].copy_from_slice(&value.to_le_bytes());
}

struct Section {
    header: usize,
    name: String,
    kind: u64,
    start: usize,
    end: usize,
    info: usize,
}

fn sections(cubin: &[u8]) -> Vec<Section> {
    let field = |at, width| get(cubin, at, width) as usize;
    let header = |index| field(40, 8) + 64 * index;
    let names = field(header(field(62, 2)) + 24, 8);
    let read = |header: usize| {
        let name = cubin[names + field(header, 4)..].iter().take_while(|&&byte| byte != 0);
        let start = field(header + 24, 8);
        Section {
            header,
            name: name.map(|&byte| char::from(byte)).collect(),
            kind: get(cubin, header + 4, 4),
            start,
            end: start + field(header + 32, 8),
            info: field(header + 44, 4),
        }
    };
    (0..field(60, 2)).map(header).map(read).collect()
}

fn text_of(cubin: &[u8], kernel: &str) -> Option<Section> {
    sections(cubin).into_iter().find(|section| section.name.strip_prefix(".text.") == Some(kernel))
}

/// The compute capability times ten.
pub(crate) fn sm(cubin: &[u8]) -> u32 {
    u32::from(if cubin[8] >= 8 { cubin[49] } else { cubin[48] })
}

/// The cubin with run-time addresses in its sections, symbols and 64-bit relocations, and the kernel's address.
pub(crate) fn load(cubin: &[u8], kernel: &str) -> (Vec<u8>, u64) {
    let mut image = cubin.to_vec();
    let all = sections(cubin);
    let address = |section: &Section| CODE_BASE + section.start as u64;
    for section in all.iter().filter(|section| section.name.starts_with(".text.")) {
        put(&mut image, section.header + 16, address(section));
    }
    let symbols = all.iter().find(|section| section.name == ".symtab").expect("a symbol table");
    for (index, symbol) in (symbols.start..symbols.end).step_by(24).enumerate() {
        let Some(home) = all.get(get(cubin, symbol + 6, 2) as usize) else { continue };
        if home.name.starts_with(".text.") {
            put(&mut image, symbol + 8, address(home) + get(cubin, symbol + 8, 8));
        } else if home.name.starts_with(".nv.global") && cubin[symbol + 4] & 15 != 3 {
            // The driver places each variable on its own, which loses its offset in the section.
            put(&mut image, symbol + 8, DATA_BASE + 0x1_0000 * index as u64);
        }
    }
    for table in all.iter().filter(|section| matches!(section.kind, 4 | 9)) {
        let has_addend = table.kind == 4;
        for entry in (table.start..table.end).step_by(if has_addend { 24 } else { 16 }) {
            if get(cubin, entry + 8, 4) == 2 {
                let place = all[table.info].start + get(cubin, entry, 8) as usize;
                let symbol = get(&image, symbols.start + 24 * get(cubin, entry + 12, 4) as usize + 8, 8);
                let addend = get(cubin, if has_addend { entry + 16 } else { place }, 8);
                put(&mut image, place, symbol.wrapping_add(addend));
            }
        }
    }
    (image, address(&text_of(cubin, kernel).unwrap_or_else(|| panic!("the cubin has no kernel {kernel}"))))
}

/// The offsets of a kernel's instructions whose low nine bits, the operation, are among `operations`.
pub fn instruction_offsets(cubin: &[u8], kernel: &str, operations: &[u16]) -> Vec<u64> {
    let Some(text) = text_of(cubin, kernel) else { return Vec::new() };
    let wanted = |&at: &usize| operations.contains(&(get(cubin, at, 2) as u16 & 0x1ff));
    (text.start..text.end).step_by(16).filter(wanted).map(|at| (at - text.start) as u64).collect()
}

/// A load or store of the form `[Rn.64 + displacement]`.
#[derive(Clone, Copy, Debug)]
pub struct GlobalAccess {
    /// The instruction's offset in its kernel.
    pub offset: u64,
    /// The register with the low half of the address.
    pub address_register: u8,
    /// The constant added to it.
    pub displacement: i64,
}

impl GlobalAccess {
    /// A register file with a healthy stack pointer in which this instruction accesses `address`.
    pub fn registers_for(&self, address: u64) -> Vec<u32> {
        let low = usize::from(self.address_register);
        let base = address.wrapping_sub(self.displacement as u64);
        let mut registers = vec![0; (low + 2).max(16)];
        registers[1] = STACK_LIMIT + 1024;
        registers[low] = base as u32;
        registers[low + 1] = (base >> 32) as u32;
        registers
    }
}

fn first(cubin: &[u8], kernel: &str, operations: &[u16]) -> Option<GlobalAccess> {
    let offset = *instruction_offsets(cubin, kernel, operations).first()?;
    let word = get(cubin, text_of(cubin, kernel)?.start + offset as usize, 8);
    Some(GlobalAccess { offset, address_register: (word >> 24) as u8, displacement: word as i64 >> 40 })
}

/// The kernel's first global or generic load.
pub fn first_global_load(cubin: &[u8], kernel: &str) -> Option<GlobalAccess> {
    first(cubin, kernel, &[0x180, 0x181])
}

/// The kernel's first global or generic store.
pub fn first_global_store(cubin: &[u8], kernel: &str) -> Option<GlobalAccess> {
    first(cubin, kernel, &[0x185, 0x186])
}
