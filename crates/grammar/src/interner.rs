//! Tables that give equal values one small number.

use std::hash::{BuildHasher, Hash};

use hashbrown::HashTable;
use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

/// Numbers small values from 0, in the order in which they are first seen.
pub(crate) struct Numbering<T>(IndexSet<T, FxBuildHasher>);

impl<T> Default for Numbering<T> {
    fn default() -> Self {
        Self(IndexSet::default())
    }
}

impl<T: Copy + Eq + Hash> Numbering<T> {
    pub fn number(&mut self, value: T) -> u32 {
        self.0.insert_full(value).0 as u32
    }

    pub fn find(&self, value: T) -> Option<u32> {
        self.0.get_index_of(&value).map(|number| number as u32)
    }

    pub fn get(&self, number: u32) -> T {
        self.0[number as usize]
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}

/// Numbers slices, which it keeps end to end. The empty slice is 0.
pub(crate) struct Slices<T> {
    items: Vec<T>,
    starts: Vec<u32>,
    table: HashTable<u32>,
}

impl<T: Copy + Eq + Hash> Default for Slices<T> {
    fn default() -> Self {
        let mut slices = Self { items: Vec::new(), starts: vec![0], table: HashTable::new() };
        slices.number(&[]);
        slices
    }
}

impl<T: Copy + Eq + Hash> Slices<T> {
    /// The slice's number, and whether it is new.
    pub fn number(&mut self, slice: &[T]) -> (u32, bool) {
        let Self { items, starts, table } = self;
        let get = |number: u32| &items[starts[number as usize] as usize..starts[number as usize + 1] as usize];
        let hash = FxBuildHasher.hash_one(slice);
        if let Some(&number) = table.find(hash, |&number| get(number) == slice) {
            return (number, false);
        }
        let number = starts.len() as u32 - 1;
        table.insert_unique(hash, number, |&number| FxBuildHasher.hash_one(get(number)));
        items.extend_from_slice(slice);
        starts.push(items.len() as u32);
        (number, true)
    }

    pub fn get(&self, number: u32) -> &[T] {
        &self.items[self.starts[number as usize] as usize..self.starts[number as usize + 1] as usize]
    }

    /// The number of items in all slices together.
    pub fn volume(&self) -> usize {
        self.items.len()
    }
}
