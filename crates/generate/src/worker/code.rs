//! The code under test of all modules as one graph in the running program's addresses. Files are read on first use.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use probity_binary::{Binary, BlockId, Callee, Cfg, Exit, SymbolKind, Takes};
use probity_model::{GuestAddress, LoadedModule};
use probity_search::{Block, CommandOption, Dictionary, OptionValue};

#[derive(Default)]
pub struct Code {
    /// What the user adds to the dictionary.
    pub words: Vec<Vec<u8>>,
    /// The readable modules that have code under test, in load order.
    files: Vec<ModuleFile>,
    /// How many of the machine's modules have been looked at.
    seen: usize,
}

struct ModuleFile {
    module: LoadedModule,
    binary: Arc<Binary>,
    cfg: OnceCell<Cfg>,
}

impl ModuleFile {
    fn cfg(&self) -> &Cfg {
        self.cfg.get_or_init(|| Cfg::build(&self.binary, &probity_binary::under_test(&self.module)))
    }

    fn start_of(&self, block: BlockId) -> GuestAddress {
        self.module.to_guest(self.cfg().block(block).start)
    }
}

impl Code {
    pub fn block(&mut self, modules: &[LoadedModule], at: GuestAddress) -> Option<Block> {
        self.catch_up(modules);
        let file = self.file_at(at)?;
        let (module, cfg) = (&file.module, file.cfg());
        let id = cfg.block_at(module.to_module(at))?;
        let block = cfg.block(id);
        let mut node = Block {
            start: module.to_guest(block.start),
            end: module.to_guest(block.end),
            successors: cfg.successors(id).iter().map(|&next| file.start_of(next)).collect(),
            ..Block::default()
        };
        match block.exit {
            Exit::Branch => node.branch = Some(module.to_guest(block.last)),
            Exit::Call { callee, .. } => node.callee = self.resolve(file, callee),
            Exit::TailCall(callee) => node.successors.extend(self.resolve(file, callee)),
            Exit::Goto | Exit::Switch | Exit::Return | Exit::Trap => {}
        }
        Some(node)
    }

    pub fn dictionary(&mut self, modules: &[LoadedModule]) -> Dictionary {
        self.catch_up(modules);
        let mut all = Dictionary { words: self.words.clone(), ..Dictionary::default() };
        for file in &self.files {
            let found = probity_binary::Dictionary::build(&file.binary, file.cfg());
            all.strings.extend(found.strings);
            all.options.extend(found.options.into_iter().map(|option| CommandOption {
                name: option.name.into_bytes(),
                value: match option.takes {
                    Takes::Nothing => OptionValue::None,
                    Takes::Value => OptionValue::Required,
                    Takes::OptionalValue => OptionValue::Optional,
                },
            }));
        }
        all
    }

    /// The function outside the code under test that the block at this address ends by calling.
    pub fn import_called(&self, at: GuestAddress) -> Option<&str> {
        let file = self.file_at(at)?;
        match file.cfg().block(file.cfg().block_at(file.module.to_module(at))?).exit {
            Exit::Call { callee: Callee::Import(import), returns: true } => Some(file.cfg().import_name(import)),
            _ => None,
        }
    }

    /// The bounds of the function under test that holds an address.
    pub fn function(&mut self, modules: &[LoadedModule], at: GuestAddress) -> Option<Range<GuestAddress>> {
        self.catch_up(modules);
        let ModuleFile { module, binary, .. } = self.file_at(at)?;
        let bounds = binary.function_bounds(module.to_module(at))?;
        Some(module.to_guest(bounds.start)..module.to_guest(bounds.end))
    }

    fn catch_up(&mut self, modules: &[LoadedModule]) {
        for module in modules[self.seen..].iter().filter(|module| !module.under_test.is_empty()) {
            if let Ok(binary) = Binary::shared(&module.path) {
                self.files.push(ModuleFile { module: module.clone(), binary, cfg: OnceCell::new() });
            }
        }
        self.seen = modules.len();
    }

    fn file_at(&self, at: GuestAddress) -> Option<&ModuleFile> {
        self.files.iter().find(|file| file.module.is_under_test(at))
    }

    /// An import leads to the first definition in load order, as it does for the dynamic linker.
    fn resolve(&self, caller: &ModuleFile, callee: Callee) -> Option<GuestAddress> {
        match callee {
            Callee::Block(block) => Some(caller.start_of(block)),
            Callee::Import(import) => self.files.iter().find_map(|file| {
                let mut symbols = file.binary.symbols_named(caller.cfg().import_name(import));
                let symbol = symbols.find(|symbol| symbol.global && symbol.kind == SymbolKind::Function)?;
                Some(file.module.to_guest(symbol.address)).filter(|&at| file.module.is_under_test(at))
            }),
            Callee::Unknown => None,
        }
    }
}
