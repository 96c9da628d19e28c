//! The exported calls. Handles, most enumerations and most structs are the driver's own, and pass straight through.

mod array;
mod copy;
mod device;
mod errors;
mod fill;
mod function;
mod graph;
mod launch;
mod managed;
mod memory;
mod nodes;
mod pitched;
mod pool;
mod properties;
mod registration;
mod stream;
mod texture;
mod unsupported;
mod version;
