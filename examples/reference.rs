//! Prints the reference page, `docs/reference.md`.

fn main() {
    print!("{}", flumen::reference());
}
