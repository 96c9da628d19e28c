//! Shadow memory: what a check keeps about each byte of the program's buffers.
//!
//! A shadow map has a shadow for each page that holds a buffer, and a table of those with a slot for each page number's
//! low bits. An entry is the shadow's address, plus one more than the rest of the page's number. So a kernel finds a
//! shadow with one load.

use crate::{Check, PAGE_SHIFT};

pub const SHADOW_SLOTS: u64 = 1 << 18;
pub const SHADOW_ALIGNMENT: u64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ShadowMap {
    /// A bit for each byte, set while nothing has written it.
    Init,
    /// A mark of eight bytes for each word.
    Race,
}

impl ShadowMap {
    pub const ALL: [Self; 2] = [Self::Init, Self::Race];

    pub fn check(self) -> Check {
        match self {
            Self::Init => Check::Init,
            Self::Race => Check::Race,
        }
    }

    /// Of the shadow of one page, which starts as zeros.
    pub fn bytes(self) -> u64 {
        let page = 1 << PAGE_SHIFT;
        match self {
            Self::Init => page / 8,
            Self::Race => 2 * page,
        }
    }

    pub fn entry(page: u64, shadow: u64) -> u64 {
        shadow | (page / SHADOW_SLOTS + 1)
    }
}
