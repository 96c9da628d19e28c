//! What culprit knows of the frameworks' own kernels.

pub mod torch;
