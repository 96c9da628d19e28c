//! A driver call's identity, derived from the table.

use serde::{Deserialize, Serialize};

/// One exported driver function. Each `_v2` and `_ptsz` variant is a call of its own.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "u16")]
pub struct Call(u16);

macro_rules! define_calls {
    ($($role:ident: $($name:ident)+;)+) => {
        /// What a call does. Calls of one role take the arguments that culprit reads in the same positions.
        ///
        /// A `Query` asks what the machine can do or what a handle is: its failure is an answer, not a mistake.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Role { $($role),+ }

        #[allow(non_camel_case_types)]
        enum Index { $($($name),+),+ }

        #[allow(non_upper_case_globals)]
        impl Call {
            $($(pub const $name: Call = Call(Index::$name as u16);)+)+
        }

        const NAMES: &[&str] = &[$($(stringify!($name)),+),+];
        static ROLES: [Role; Call::COUNT] = [$($({ let _ = Index::$name; Role::$role }),+),+];
    };
}
crate::with_calls!(define_calls);

impl Role {
    /// Whether the call puts kernels on the GPU.
    pub fn launches(self) -> bool {
        matches!(self, Self::Launch | Self::LaunchCooperative | Self::LaunchEx | Self::LaunchGraph)
    }
}

impl Call {
    pub const COUNT: usize = NAMES.len();

    /// Stands for any call that the table lacks.
    pub const UNKNOWN: Call = Call(Self::COUNT as u16);

    pub fn all() -> impl Iterator<Item = Call> {
        (0..Self::COUNT as u16).map(Call)
    }

    pub fn index(self) -> usize {
        self.0.into()
    }

    pub fn role(self) -> Role {
        ROLES.get(self.index()).copied().unwrap_or(Role::Other)
    }

    /// The exported symbol, such as `cuMemcpyHtoD_v2_ptds`.
    pub fn symbol(self) -> &'static str {
        NAMES.get(self.index()).unwrap_or(&"an unknown call")
    }

    /// The name in the program's source, such as `cuMemcpyHtoD`.
    pub fn name(self) -> &'static str {
        self.symbol().split('_').next().unwrap_or_default()
    }

    /// Whether stream 0 means the calling thread's own stream rather than the legacy one.
    pub fn per_thread_stream(self) -> bool {
        let symbol = self.symbol();
        symbol.ends_with("_ptsz") || symbol.ends_with("_ptds")
    }
}

impl TryFrom<u16> for Call {
    type Error = &'static str;

    fn try_from(index: u16) -> Result<Self, Self::Error> {
        if index <= Self::UNKNOWN.0 { Ok(Call(index)) } else { Err("no such driver call") }
    }
}

impl std::fmt::Debug for Call {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.symbol())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variants_share_a_name_and_a_role() {
        let call = Call::cuMemcpyHtoD_v2_ptds;
        assert_eq!((call.name(), call.role(), call.per_thread_stream()), ("cuMemcpyHtoD", Role::CopyToDevice, true));
        assert!(!Call::cuMemcpyHtoD_v2.per_thread_stream());
    }

    #[test]
    fn every_per_thread_variant_has_its_plain_calls_role() {
        for call in Call::all().filter(|call| call.per_thread_stream()) {
            let plain = &call.symbol()[..call.symbol().len() - "_ptsz".len()];
            let plain_call = Call::all().find(|other| other.symbol() == plain).expect(plain);
            assert_eq!(call.role(), plain_call.role(), "{call:?}");
        }
    }
}
