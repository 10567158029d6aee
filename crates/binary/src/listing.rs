//! A file's blocks as instructions for people to read.

use iced_x86::{FlowControl, Formatter, Instruction, IntelFormatter};
use probity_model::ModuleAddress;

use crate::{Binary, Callee, Cfg, Exit, direct_target};

/// Longer strings are not quoted beside the instructions that name them.
const LONGEST_STRING: usize = 200;

/// How probity writes instructions everywhere.
pub fn intel_formatter() -> IntelFormatter {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_space_after_operand_separator(true);
    formatter
}

/// Disassembles the code under test of one file.
pub struct Listing<'a> {
    binary: &'a Binary,
    cfg: Cfg,
    formatter: IntelFormatter,
}

impl<'a> Listing<'a> {
    /// Recovers the file's blocks.
    pub fn new(binary: &'a Binary) -> Self {
        let mut formatter = intel_formatter();
        formatter.options_mut().set_first_operand_char_index(8);
        Self { binary, cfg: Cfg::build(binary, &binary.code_under_test()), formatter }
    }

    /// Just past the block that starts here. One that is not in the graph reaches to its first jump or call.
    pub fn block_end(&self, start: ModuleAddress) -> ModuleAddress {
        if let Some(block) = self.cfg.block_at(start) {
            return self.cfg.block(block).end;
        }
        let is_last = |instruction: &Instruction| {
            instruction.flow_control() != FlowControl::Next
                || self.cfg.block_at(ModuleAddress(instruction.next_ip())).is_some()
        };
        let last = self.binary.decoder(&(start..self.binary.code_extent().end)).into_iter().find(is_last);
        last.map_or(start, |last| ModuleAddress(last.next_ip()))
    }

    /// The instructions of the block that starts here, in Intel's syntax, with the names and strings that they use.
    pub fn block(&mut self, start: ModuleAddress) -> Vec<(ModuleAddress, String)> {
        let instructions = self.binary.decoder(&(start..self.block_end(start))).into_iter();
        let rows = instructions.map(|instruction| {
            let mut text = String::new();
            self.formatter.format(&instruction, &mut text);
            let text = self.remark(&instruction).map(|remark| format!("{text:32} ; {remark}")).unwrap_or(text);
            (ModuleAddress(instruction.ip()), text)
        });
        rows.collect()
    }

    fn remark(&self, instruction: &Instruction) -> Option<String> {
        let address = ModuleAddress(instruction.ip());
        let block = self.cfg.block_at(address).map(|block| self.cfg.block(block)).filter(|block| block.last == address);
        match block.map(|block| block.exit) {
            Some(Exit::Call { callee, .. } | Exit::TailCall(callee)) => match callee {
                Callee::Import(import) => Some(self.cfg.import_name(import).into()),
                _ => direct_target(instruction).map(|target| self.binary.function_name(target)),
            },
            _ => {
                let data = self.binary.address_in(instruction).filter(|&data| self.binary.is_data(data))?;
                let string = self.binary.string_at(data, LONGEST_STRING).filter(|string| string.len() > 1)?;
                let is_text = string.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
                is_text.then(|| format!("{:?}", String::from_utf8_lossy(string)))
            }
        }
    }
}
