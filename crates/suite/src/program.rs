//! Judges a suite by another build of its program.

use std::path::Path;

use probity_binary::module_is_named;
use probity_model::Target;

use crate::error::At;
use crate::{Error, Result, find_program};

/// Puts the build that `--program` names in place of the suite's own, which must otherwise exist.
pub fn use_program(target: &mut Target, program: Option<&Path>) -> Result<()> {
    let Some(program) = program else {
        let is_there = target.program.is_absolute() && target.program.exists();
        return is_there.then_some(()).ok_or_else(|| Error::NoProgram(target.program.clone()));
    };
    // The option is a path, so a file here goes before a command of the same name.
    let name = if program.is_file() { &Path::new(".").join(program) } else { program };
    let program = find_program(name, &std::env::current_dir().at(Path::new("."))?);
    if program.is_relative() {
        return Err(Error::invalid(program, "is neither a file here nor a command on PATH"));
    }
    for module in target.modules.iter_mut().filter(|module| module_is_named(&target.program, module)) {
        *module = program.file_name().unwrap_or_default().to_string_lossy().into_owned();
    }
    target.program = program;
    Ok(())
}
