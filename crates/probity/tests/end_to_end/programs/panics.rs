//! The first byte of the input chooses how it ends. `--cfg mended` takes the division out, and adds a panic.

use std::io::Read;

#[inline(never)]
fn pick(input: &[u8]) -> usize {
    match input {
        [b'i', ..] => input[70].into(),
        #[cfg(not(mended))]
        [b'd', ..] => 100 / (input.len() / 1000),
        [b't', ..] => std::thread::spawn(|| -> usize { panic!("in a thread") })
            .join().unwrap(),
        [b'v', ..] => Vec::<u64>::with_capacity(usize::MAX - input.len()).capacity(),
        [b'c', ..] => std::panic::catch_unwind(|| panic!("caught")).unwrap_or(3),
        [b'x', ..] if cfg!(mended) => panic!("new"),
        [b'x', ..] => std::process::exit(101),
        [b'e', rest @ ..] => {
            eprint!("{}", String::from_utf8_lossy(rest));
            std::process::exit(101)
        }
        _ => 0,
    }
}

fn main() {
    let mut input = Vec::new();
    std::io::stdin().read_to_end(&mut input).unwrap();
    println!("{}", pick(&input));
}
