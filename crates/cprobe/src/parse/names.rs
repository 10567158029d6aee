//! What each name in scope stands for. Without this, `(a) * b` could be a cast or a product.

use rustc_hash::{FxHashMap, FxHashSet};

use super::value::Value;

/// Types that compilers know without a declaration. Older code may declare some of them itself.
const BUILT_IN_TYPES: &str = "bool __builtin_va_list __builtin_ms_va_list __builtin_sysv_va_list __int128_t __uint128_t \
    _Float16 _Float32 _Float64 _Float128 _Float32x _Float64x _Float128x __float80 __float128 __ibm128 __fp16 __bf16 \
    _Decimal32 _Decimal64 _Decimal128";

#[derive(Clone, Copy)]
pub enum Name {
    Type(Traits),
    Object(Traits),
    Constant(Value),
}

/// The little that is known of a declared name.
#[derive(Clone, Copy, Default)]
pub struct Traits {
    /// It has to do with a vector type, whose subscripts are not pointer arithmetic.
    pub vector: bool,
    /// It is an array whose length is computed at run time.
    pub variable_length: bool,
    pub function: bool,
    pub never_returns: bool,
    /// It is declared `pure` or `const`.
    pub always_returns: bool,
    /// It was first declared in a system header.
    pub system: bool,
    pub weak: bool,
    pub naked: bool,
}

impl Traits {
    pub fn add(&mut self, other: Traits) {
        self.vector |= other.vector;
        self.never_returns |= other.never_returns;
        self.always_returns |= other.always_returns;
        self.weak |= other.weak;
        self.naked |= other.naked;
    }
}

pub struct Names<'a> {
    visible: FxHashMap<&'a [u8], Name>,
    /// What each declaration hid.
    hidden: Vec<(&'a [u8], Option<Name>)>,
    /// The members, of any structure, that have to do with vectors.
    pub vector_members: FxHashSet<&'a [u8]>,
}

pub struct Scope(usize);

impl<'a> Names<'a> {
    pub fn new() -> Self {
        let types = BUILT_IN_TYPES.split(' ').map(|name| (name, Name::Type(Traits::default())));
        let constants = [("false", 0), ("true", 1), ("nullptr", 0)];
        let constants = constants.map(|(name, value)| (name, Name::Constant(Value::Known(value))));
        let visible = types.chain(constants).map(|(name, meaning)| (name.as_bytes(), meaning)).collect();
        Self { visible, hidden: Vec::new(), vector_members: FxHashSet::default() }
    }

    pub fn get(&self, name: &[u8]) -> Option<Name> {
        self.visible.get(name).copied()
    }

    pub fn declare(&mut self, name: &'a [u8], meaning: Name) {
        self.hidden.push((name, self.visible.insert(name, meaning)));
    }

    pub fn enter(&self) -> Scope {
        Scope(self.hidden.len())
    }

    pub fn leave(&mut self, scope: Scope) {
        for (name, meaning) in self.hidden.drain(scope.0..).rev() {
            match meaning {
                Some(meaning) => self.visible.insert(name, meaning),
                None => self.visible.remove(name),
            };
        }
    }
}
