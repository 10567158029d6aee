//! Symbols, by name and by address.

use std::hash::BuildHasher;
use std::sync::OnceLock;

use object::read::elf::{SectionHeader, Sym};
use object::{LittleEndian as LE, SectionIndex, elf};
use probity_model::ModuleAddress;
use rustc_hash::FxBuildHasher;

use crate::Binary;

/// What a symbol names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SymbolKind {
    /// A function.
    Function,
    /// A function chosen at load time: the address is that of a resolver, which returns the implementation.
    Ifunc,
    /// A variable or a constant.
    Data,
}

/// Something that the file defines.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    /// Mangled, and without a version.
    pub name: String,
    /// Where it starts.
    pub address: ModuleAddress,
    /// In bytes; 0 if unknown.
    pub size: u64,
    /// What it names.
    pub kind: SymbolKind,
    /// Whether other object files could see it.
    pub global: bool,
    /// Whether another definition could have replaced it.
    pub weak: bool,
    /// For a `static` one, a number that it shares with the others of its object file.
    pub object: Option<u32>,
}

impl Symbol {
    /// The name as the source has it, without C++ parameters, a Rust hash or a suffix such as `.part.0`.
    pub fn demangled(&self) -> String {
        demangle(&self.name)
    }
}

pub(crate) fn demangle(name: &str) -> String {
    let cpp = || {
        let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
        cpp_demangle::Symbol::new(name.split('.').next()?).ok()?.demangle(&options).ok()
    };
    let demangled = demangle_rust(name).or_else(|| name.starts_with("_Z").then(cpp)?);
    demangled.unwrap_or_else(|| {
        let suffixes = [".cold", ".part.", ".isra.", ".constprop.", ".lto_priv.", ".llvm."];
        name[..suffixes.iter().filter_map(|suffix| name.find(suffix)).min().unwrap_or(name.len())].into()
    })
}

pub(crate) fn demangle_rust(name: &str) -> Option<String> {
    // Rust's older scheme is also valid C++, and differs by ending in a hash.
    let is_rust = name.starts_with("_R") || name.starts_with("_ZN") && name.contains("17h");
    is_rust.then(|| rustc_demangle::try_demangle(name).ok().map(|name| format!("{name:#}")))?
}

pub(crate) struct SymbolTable {
    by_address: Vec<Symbol>,
    /// The hash of each name, whether the symbol is local, and its index; sorted. Names are slower to sort.
    by_name: OnceLock<Vec<(u64, bool, u32)>>,
}

impl Binary {
    /// What the symbol tables define, or a stripped Go program's own, by address. Of aliases, the plainest name comes first.
    pub fn symbols(&self) -> &[Symbol] {
        &self.symbol_table().by_address
    }

    /// The definitions of a mangled name, global ones first. Versions and file-local symbols can make several.
    pub fn symbols_named<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Symbol> {
        let SymbolTable { by_address, by_name } = self.symbol_table();
        let by_name = by_name.get_or_init(|| {
            let key = |(index, symbol): (u32, &Symbol)| (FxBuildHasher.hash_one(&symbol.name), !symbol.global, index);
            let mut order = Vec::from_iter((0..).zip(by_address).map(key));
            order.sort_unstable();
            order
        });
        let hash = FxBuildHasher.hash_one(name);
        let alike = by_name[by_name.partition_point(|key| key.0 < hash)..].iter().take_while(move |key| key.0 == hash);
        alike.map(|key| &by_address[key.2 as usize]).filter(move |symbol| symbol.name == name)
    }

    /// The symbols that start at an address.
    pub fn symbols_at(&self, address: ModuleAddress) -> &[Symbol] {
        let symbols = self.symbols();
        let rest = &symbols[symbols.partition_point(|symbol| symbol.address < address)..];
        &rest[..rest.iter().take_while(|symbol| symbol.address == address).count()]
    }

    fn symbol_table(&self) -> &SymbolTable {
        self.symbols.get_or_init(|| {
            let mut symbols = self.read_symbols(elf::SHT_DYNSYM);
            let all = self.debug_file().unwrap_or(self).read_symbols(elf::SHT_SYMTAB);
            symbols.extend(if all.is_empty() { crate::go_functions::read(self).unwrap_or_default() } else { all });
            symbols.sort_unstable_by(|a, b| a.address.cmp(&b.address).then_with(|| plainness(a).cmp(&plainness(b))));
            symbols.dedup_by(|a, b| a.address == b.address && a.name == b.name);
            SymbolTable { by_address: symbols, by_name: OnceLock::new() }
        })
    }

    fn read_symbols(&self, table: u32) -> Vec<Symbol> {
        let sections = self.sections();
        let table = sections.symbols(LE, self.data(), table).unwrap_or_default();
        let is_in_code = |symbol: &elf::Sym64<LE>| {
            let section = sections.section(SectionIndex(symbol.st_shndx(LE).into()));
            section.is_ok_and(|section| section.sh_flags(LE) & u64::from(elf::SHF_EXECINSTR) != 0)
        };
        let mut objects = 0;
        let symbols = table.iter().filter_map(|symbol| {
            // The name of a file comes before its local symbols. The linker adds those that it made local itself.
            objects += u32::from(symbol.st_type() == elf::STT_FILE);
            let is_static = symbol.is_local() && symbol.st_visibility() == elf::STV_DEFAULT;
            if matches!(symbol.st_shndx(LE), elf::SHN_UNDEF | elf::SHN_ABS) {
                return None;
            }
            let kind = match symbol.st_type() {
                elf::STT_FUNC => SymbolKind::Function,
                elf::STT_GNU_IFUNC => SymbolKind::Ifunc,
                // Assembly often leaves a function's type unsaid.
                elf::STT_NOTYPE if !symbol.is_local() && is_in_code(symbol) => SymbolKind::Function,
                elf::STT_OBJECT => SymbolKind::Data,
                _ => return None,
            };
            let name = symbol.name(LE, table.strings()).ok()?.split(|&byte| byte == b'@').next()?;
            (!name.is_empty()).then(|| Symbol {
                name: String::from_utf8_lossy(name).into(),
                address: ModuleAddress(symbol.st_value(LE)),
                size: symbol.st_size(LE),
                kind,
                global: !symbol.is_local(),
                weak: symbol.is_weak(),
                object: Some(objects).filter(|&object| is_static && object > 0),
            })
        });
        symbols.collect()
    }
}

fn plainness(symbol: &Symbol) -> impl Ord {
    let underscores = symbol.name.bytes().take_while(|&byte| byte == b'_').count();
    (underscores, !symbol.global, symbol.weak, symbol.name.len(), &symbol.name)
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn names_read_as_in_the_source() {
        assert_eq!(demangle("parse.part.0.cold"), "parse");
        assert_eq!(demangle("f"), "f");
        assert_eq!(demangle("_ZN4json6Parser5valueEPKc.isra.0"), "json::Parser::value");
        assert_eq!(demangle("_ZN4json5parse17h0123456789abcdefE"), "json::parse");
        assert_eq!(demangle("_RNvCs1234_4json5parse"), "json::parse");
    }
}
