//! The program's buffers as the memory checks keep them: padded, listed in a table, and held back when freed.

mod allocations;
pub mod quarantine;
pub mod regions;
