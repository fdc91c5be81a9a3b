//! The `flumen` command.

fn main() -> std::process::ExitCode {
    flumen::main()
}
