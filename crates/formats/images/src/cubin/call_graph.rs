//! Which kernel a device function belongs to.

use super::{Cubin, Function};
use crate::bytes::Bytes;
use std::collections::{HashMap, HashSet};

/// The pair that starts the list of direct calls. Other lists, about function pointers, start with other negatives.
const DIRECT_CALLS: u32 = u32::MAX;

impl<'a> Cubin<'a> {
    /// The kernel that code at an address was running for, if only one loaded kernel can reach it.
    pub(crate) fn only_kernel_reaching(&self, address: u64) -> Option<&Function<'a>> {
        let function = self.outermost_at(address)?;
        if function.is_kernel {
            return Some(function);
        }
        let mut callers: HashMap<u32, Vec<u32>> = HashMap::new();
        let mut list = DIRECT_CALLS;
        for pair in self.elf.named(".nv.callgraph")?.data.chunks_exact(8) {
            match (pair.u32_at(0)?, pair.u32_at(4)?) {
                (0, marker) => list = marker,
                (caller, callee) if list == DIRECT_CALLS => callers.entry(callee).or_default().push(caller),
                _ => return None,
            }
        }
        let mut reaching = HashSet::from([function.symbol]);
        let mut pending = vec![function.symbol];
        while let Some(callee) = pending.pop() {
            pending.extend(callers.get(&callee).into_iter().flatten().filter(|&&caller| reaching.insert(caller)));
        }
        let mut kernels =
            self.functions.iter().filter(|f| f.is_kernel && reaching.contains(&f.symbol) && self.is_loaded(f));
        kernels.next().filter(|_| kernels.next().is_none())
    }
}
