//! The tree of tables in a dump: device, context, module, grid, SM, block, warp, thread.

use crate::core_file::{CoreFile, Owner, Record};
use crate::{Crash, STACK_LIMIT, Warp, cubin, exception};

const USER: u32 = 0x8000_0000;
const CONTEXT_HANDLE: u64 = 0x5500_1000;
const MODULE_HANDLE: u64 = 0x5500_2000;

struct Writer<'a> {
    file: CoreFile,
    crash: &'a Crash,
    entry: u64,
}

pub(crate) fn write(crash: &Crash) -> Vec<u8> {
    let (image, entry) = cubin::load(&crash.cubin, &crash.kernel);
    let mut writer = Writer { file: CoreFile::new(), crash, entry };
    for (address, bytes) in &crash.memory {
        writer.file.add(".cudbg.global", USER + 2, (0, 0), *address, 0, bytes);
    }
    let device = writer.device();
    let context = writer.table("ctxtbl", 10, device, (40, 40), vec![Record::default().longs(&[CONTEXT_HANDLE])]);
    let module = writer.table("modtbl", 16, (context, 0), (8, 8), vec![Record::default().longs(&[MODULE_HANDLE])]);
    writer.file.add(".cudbg.relfimg", USER + 7, (module, 0), 0, 0, &image);
    writer.grid(device);
    writer.sm(device);
    writer.file.add(".strtab", 3, (0, 0), 0, 0, format!("\0{}\0", crash.device_name).as_bytes());
    writer.file.finish()
}

impl Writer<'_> {
    /// `sizes` are the entry's size in the oldest format and in that of driver 580.
    fn table(&mut self, name: &str, kind: u32, owner: Owner, sizes: (usize, usize), rows: Vec<Record>) -> u32 {
        let size = if self.crash.oldest_format { sizes.0 } else { sizes.1 };
        let data: Vec<u8> = rows.into_iter().flat_map(|row| row.sized(size)).collect();
        self.file.add(&format!(".cudbg.{name}"), USER + kind, owner, 0, size, &data)
    }

    /// The error PC and whether it is valid. The driver records none for an assertion.
    fn error_pc(&self) -> (u64, u32) {
        if self.crash.exception == exception::ASSERT { (0, 0) } else { (self.entry + self.crash.error_offset, 1) }
    }

    fn device(&mut self) -> Owner {
        let sm = cubin::sm(&self.crash.cubin);
        let row = Record::default().longs(&[1, 0, 0]).words(&[0, 1, 0, 1, 64, 32, 255, 8, sm / 10, sm % 10, 16]);
        (self.table("devtbl", 9, (0, 0), (72, 88), vec![row]), 0)
    }

    fn grid(&mut self, device: Owner) {
        let grid = self.crash.grid.as_ref();
        let row = grid.map(|grid| {
            Record::default()
                .longs(&[grid.id, CONTEXT_HANDLE, 0, self.entry, MODULE_HANDLE, 0, 0])
                .words(&[2, 0, 2, 32])
                .words(&grid.grid_dim)
                .words(&grid.block_dim)
        });
        let table = self.table("gridtbl", 12, device, (104, 136), Vec::from_iter(row));
        if let Some(parameters) = grid.and_then(|grid| grid.parameters.as_ref()) {
            self.file.add(".cudbg.param", USER + 18, (table, 0), 0, 0, parameters);
        }
    }

    fn sm(&mut self, device: Owner) {
        let crash = self.crash;
        let (pc, valid) = self.error_pc();
        let row = Record::default().words(&[0, 0, crash.exception, valid]).longs(&[pc]);
        let sm = self.table("smtbl", 11, device, (8, 48), vec![row]);
        let grid_id = crash.grid.as_ref().map_or(0, |grid| grid.id);
        let rows = crash.warps.iter().map(|warp| Record::default().longs(&[grid_id]).words(&warp.block));
        let blocks = self.table("ctatbl", 13, (sm, 0), (24, 56), rows.collect());
        for (index, warp) in (0..).zip(&crash.warps) {
            self.warp((blocks, index), warp);
        }
    }

    fn warp(&mut self, block: Owner, warp: &Warp) {
        let (crash, entry) = (self.crash, self.entry);
        let (pc, valid) = self.error_pc();
        let lanes = ((1u64 << warp.threads.len()) - 1) as u32;
        let row = Record::default().longs(&[pc]).words(&[0, lanes, lanes, 0, valid]);
        let warps = self.table("wptbl", 14, block, (32, 64), vec![row]);
        let stopped = warp.stopped_at.unwrap_or(crash.error_offset + 16);
        let rows = (0..).zip(&warp.threads).map(|(lane, thread)| {
            let place = Record::default().longs(&[entry + stopped, stopped]).words(&[lane]).words(&thread.index);
            place.words(&[crash.exception, warp.returns.len() as u32])
        });
        let threads = self.table("lntbl", 15, (warps, 0), (48, 56), rows.collect());
        for (lane, thread) in (0..).zip(&warp.threads) {
            let owner = (threads, lane);
            let word = |value| Record::default().words(&[value]);
            self.file.add(".cudbg.local", USER + 3, owner, STACK_LIMIT.into(), 0, &[0; 16]);
            let returns = (0..).zip(&warp.returns);
            let rows =
                returns.map(|(level, &offset)| Record::default().longs(&[offset, entry + offset]).words(&[level]));
            self.table("bt", 8, owner, (24, 24), rows.collect());
            self.table("regs", 5, owner, (4, 4), thread.registers.iter().copied().map(word).collect());
            let predicates = (0..8).map(|bit| word(u32::from((thread.predicates | 0x80) >> bit & 1)));
            self.table("pred", 17, owner, (4, 4), predicates.collect());
        }
    }
}
