//! The fixed answers about the process and its machine.

use libc::*;

use super::descriptors::MOST_DESCRIPTORS;
use super::{Answer, Sealed, errno};
use crate::emulate::{ARCH_GET_FS, ARCH_SET_FS, is_thread_pointer};
use crate::layout::STACK;

/// `nobody`, who exists everywhere. Output that depends on the user then differs from a native run's, and is found out.
pub const USER_ID: u64 = 65534;

const MACHINE_MEMORY: u64 = 8 << 30;

impl Sealed {
    fn offer_ints(&mut self, addresses: &[u64], value: u64) -> Answer {
        for &address in addresses.iter().filter(|&&address| address != 0) {
            self.put(address, &(value as u32).to_le_bytes())?;
        }
        Ok(0)
    }

    pub(super) fn all_ids(&mut self, addresses: [u64; 3]) -> Answer {
        self.offer_ints(&addresses, USER_ID)
    }

    pub(super) fn this_cpu(&mut self, addresses: [u64; 2]) -> Answer {
        self.offer_ints(&addresses, 0)
    }

    /// There is one CPU.
    pub(super) fn affinity(&mut self, size: u64, mask: u64) -> Answer {
        if size < 8 { errno(EINVAL) } else { self.offer(mask, &[1]).map(|_| 8) }
    }

    pub(super) fn system_name(&mut self, result: u64) -> Answer {
        let fields = ["Linux", "probity", "6.1.0", "#1", "x86_64", "(none)"];
        let text: String = fields.iter().map(|field| format!("{field:\0<65}")).collect();
        self.put(result, text.as_bytes())?;
        Ok(0)
    }

    pub(super) fn system_information(&mut self, result: u64) -> Answer {
        let (uptime, processes, unit) = (1000, 1, 1);
        self.offer(result, &[uptime, 0, 0, 0, MACHINE_MEMORY, MACHINE_MEMORY, 0, 0, 0, 0, processes, 0, 0, unit])
    }

    pub(super) fn resource_limit(&mut self, resource: u32, result: u64) -> Answer {
        let limits = match resource as _ {
            RLIMIT_STACK => [STACK.end - STACK.start, RLIM_INFINITY],
            RLIMIT_NOFILE => [MOST_DESCRIPTORS as u64; 2],
            RLIMIT_CORE => [0; 2],
            _ => [RLIM_INFINITY; 2],
        };
        self.offer(result, &limits)
    }

    pub(super) fn process_control(&mut self, option: i32, argument: u64) -> Answer {
        match option {
            PR_GET_NAME => self.offer(argument, &[u64::from_le_bytes(*b"program\0"), 0]),
            PR_SET_NAME | PR_SET_PDEATHSIG | PR_SET_DUMPABLE | PR_SET_NO_NEW_PRIVS | PR_CAPBSET_READ => Ok(0),
            _ => errno(EINVAL),
        }
    }

    pub(super) fn thread_pointer(&mut self, request: i32, argument: u64) -> Answer {
        match request {
            ARCH_SET_FS if !is_thread_pointer(argument) => errno(EPERM),
            ARCH_SET_FS => {
                self.context.cpu.fs_base = argument;
                Ok(0)
            }
            ARCH_GET_FS => self.offer(argument, &[self.context.cpu.fs_base]),
            _ => errno(EINVAL),
        }
    }
}
