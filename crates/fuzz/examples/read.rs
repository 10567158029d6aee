//! Gives standard input to the reader that the argument names. A plain build of it is what `probity gen` searches.

use std::io::{self, Read};

fn main() -> io::Result<()> {
    let reader = probity_fuzz::prepare(&std::env::args().nth(1).unwrap_or_default());
    let mut data = Vec::new();
    io::stdin().read_to_end(&mut data)?;
    reader(&data);
    Ok(())
}
