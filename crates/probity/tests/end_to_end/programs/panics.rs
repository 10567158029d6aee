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
        [b'r', ..] => pick(b"c") + { let (_, receiver) = std::sync::mpsc::channel::<usize>(); receiver }.recv().unwrap(),
        [b'a', ..] if pick(b"c") == 3 => std::process::abort(),
        [b'h', rest @ ..] => {
            std::panic::set_hook(Box::new(|_| eprintln!("Well, this is embarrassing.")));
            pick(rest) + pick(rest.get(1..).unwrap_or_default())
        }
        // Like human-panic, this hook starts a process, which the seal refuses.
        [b'p', rest @ ..] => {
            std::panic::set_hook(Box::new(|_| drop(std::process::Command::new("/bin/true").status())));
            pick(rest)
        }
        [b's', ..] => std::process::Command::new("/bin/true").status().unwrap().success().into(),
        [b'w', ..] if cfg!(mended) => std::process::exit(101),
        [b'w', ..] => unreachable!(),
        _ => 0,
    }
}

#[test]
fn fails() {
    pick(b"i");
}

#[test]
#[should_panic]
fn passes() {
    pick(b"d");
}

fn main() {
    let mut input = Vec::new();
    std::io::stdin().read_to_end(&mut input).unwrap();
    println!("{}", pick(&input));
}
