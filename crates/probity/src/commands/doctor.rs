//! `probity doctor`: says what this kernel or container lacks, and what to do about it.

use std::io::{self, Write};
use std::process::ExitCode;

use probity_base::printable;
use probity_suite::Facility;

const EXAMPLES: &str = "\
Example:
  probity doctor    Run it where probity will run: in the container, as the same user

Exit status: 0 if gen and test can work here, and otherwise 1.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {}

pub fn run(_: Args) -> anyhow::Result<ExitCode> {
    let facilities = probity_suite::examine_machine();
    let mut out = io::stdout().lock();
    for Facility { name, is_vital, state, remedy } in &facilities {
        match state {
            Ok(found) => writeln!(out, "ok       {name}: {}", printable(found))?,
            Err(why) => {
                let mark = if *is_vital { "MISSING" } else { "limited" };
                writeln!(out, "{mark}  {name}: {}\n         {remedy}", printable(why))?;
            }
        }
    }
    let is_unfit = facilities.iter().any(|facility| facility.is_vital && facility.state.is_err());
    writeln!(out, "gen and test {} work here.", if is_unfit { "cannot" } else { "can" })?;
    Ok(ExitCode::from(u8::from(is_unfit)))
}
