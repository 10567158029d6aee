#[inline(never)]
fn pick(word: &str) -> u8 {
    word.parse().unwrap() /* unwrap */
}

fn main() {
    std::process::exit(pick(&std::env::args().nth(1).unwrap_or_default()).into());
}
