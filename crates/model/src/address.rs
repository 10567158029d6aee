//! Addresses, typed so that a running program's and a file's cannot be mixed up.

use std::fmt;
use std::ops::{Add, Range};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

macro_rules! address_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub u64);

        impl Add<u64> for $name {
            type Output = Self;
            fn add(self, bytes: u64) -> Self {
                Self(self.0.wrapping_add(bytes))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:#x}", self.0)
            }
        }
    };
}

address_type! {
    /// An address in the running program. The sealed layout is fixed, so all workers agree on it.
    GuestAddress
}

address_type! {
    /// An address as an ELF file states it, before the load bias is added.
    ModuleAddress
}

/// The size of a page of memory.
pub const PAGE: u64 = 4096;

/// An ELF file mapped into the running program.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoadedModule {
    /// The file that was mapped.
    #[serde(with = "crate::raw_path")]
    pub path: PathBuf,
    /// What loading added to each of the file's addresses.
    pub bias: u64,
    /// From the first segment to the end of the last.
    pub range: Range<GuestAddress>,
    /// The parts that are code under test, sorted. Empty for a language runtime.
    pub under_test: Vec<Range<GuestAddress>>,
}

impl LoadedModule {
    /// The module at an address, and its index. It is the last loaded there, as one may replace one that was closed.
    #[inline]
    pub fn at(modules: &[Self], address: GuestAddress) -> Option<(usize, &Self)> {
        modules.iter().enumerate().rfind(|(_, module)| module.range.contains(&address))
    }

    /// Whether the address is in the code under test of any of them.
    pub fn any_tests(modules: &[Self], address: GuestAddress) -> bool {
        modules.iter().any(|module| module.is_under_test(address))
    }

    /// The file's own address for a running one.
    pub fn to_module(&self, address: GuestAddress) -> ModuleAddress {
        ModuleAddress(address.0.wrapping_sub(self.bias))
    }

    /// Where one of the file's addresses was loaded.
    pub fn to_guest(&self, address: ModuleAddress) -> GuestAddress {
        GuestAddress(address.0.wrapping_add(self.bias))
    }

    /// Whether the address is in this module's code under test.
    pub fn is_under_test(&self, address: GuestAddress) -> bool {
        let next = self.under_test.partition_point(|range| range.end <= address);
        self.under_test.get(next).is_some_and(|range| range.contains(&address))
    }
}
