//! The sealed program as the loader and tools see it.

use std::ops::Range;
use std::path::Path;

use probity_model::{Cpu, GuestAddress, LoadedModule};

use super::Sealed;
use crate::image::{Image, Space};
use crate::layout::{self, page_up};
use crate::memory::{Backing, BadAccess, Source};
use crate::tool::Guest;

impl Space for Sealed {
    fn place(&mut self, path: &Path, size: u64, fixed: Option<u64>) -> Option<u64> {
        let place = match fixed {
            Some(start) => Some(start..start + size).filter(layout::is_for_guest),
            None => self.modules.place(path, size).or_else(|| self.memory.find_free(size)),
        };
        Some(place?.start)
    }

    fn map(&mut self, range: &Range<u64>, protection: i32, source: Source) -> bool {
        self.memory.map(range, protection, source);
        !self.memory.exhausted
    }

    fn write_zeros(&mut self, range: &Range<u64>) {
        self.memory.bytes_mut(range.start, (range.end - range.start) as usize).unwrap_or_default().fill(0);
    }

    fn add_module(&mut self, path: &Path, image: &Image, bias: u64) {
        self.modules.add(path, image, bias);
    }
}

impl Guest for Sealed {
    fn cpu(&self) -> &Cpu {
        &self.context.cpu
    }

    fn cpu_mut(&mut self) -> &mut Cpu {
        &mut self.context.cpu
    }

    fn thread(&self) -> u64 {
        self.state.threads.current().id
    }

    fn process(&self) -> u64 {
        self.surroundings.process_id
    }

    fn other_threads(&self) -> Vec<Cpu> {
        self.state.threads.all.iter().filter_map(|thread| Some(thread.registers.as_ref()?.cpu.clone())).collect()
    }

    #[inline]
    fn read(&self, address: GuestAddress, into: &mut [u8]) -> Result<(), BadAccess> {
        into.copy_from_slice(self.memory.bytes(address.0, into.len())?);
        Ok(())
    }

    #[inline]
    fn write(&mut self, address: GuestAddress, bytes: &[u8]) -> Result<(), BadAccess> {
        self.memory.bytes_mut(address.0, bytes.len())?.copy_from_slice(bytes);
        Ok(())
    }

    fn modules(&self) -> &[LoadedModule] {
        self.modules.loaded()
    }

    fn data_memory(&self) -> Vec<Range<GuestAddress>> {
        self.memory.regions().data()
    }

    fn touched(&self, range: Range<GuestAddress>) -> Vec<Range<GuestAddress>> {
        let regions = self.memory.regions().within(&(range.start.0..range.end.0));
        let touched = regions.filter(|region| region.backing != Backing::Lazy);
        touched.map(|region| GuestAddress(region.start)..GuestAddress(region.end)).collect()
    }

    fn map(&mut self, size: u64) -> Option<GuestAddress> {
        let range = self.memory.find_free(page_up(size))?;
        self.memory.map_data(&range);
        (!self.memory.exhausted).then_some(GuestAddress(range.start))
    }

    fn unmap(&mut self, range: Range<GuestAddress>) {
        self.memory.unmap(&(range.start.0..range.end.0));
    }
}
