//! What the README and the reference page say is so.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::{BINARY, Finished, Site, files_in, output_in};

pub const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

/// A site with the repository's examples, and the arguments of the README's first command.
pub fn readme_example() -> (Site, Vec<String>) {
    let site = Site::new(&[]);
    std::os::unix::fs::symlink(Path::new(REPOSITORY).join("examples"), site.path("examples")).unwrap();
    let readme = fs::read_to_string(Path::new(REPOSITORY).join("README.md")).unwrap();
    let command = readme.lines().find_map(|line| line.strip_prefix("cargo run --release -- ")).unwrap();
    (site, command.split(' ').map(str::to_owned).collect())
}

pub fn sample_log() -> String {
    fs::read_to_string(Path::new(REPOSITORY).join("examples/access.log")).unwrap()
}

#[test]
fn the_readmes_first_command_ships_the_sample_once() {
    let (site, arguments) = readme_example();
    let run = || Finished::of(site.flumen(&[]).args(&arguments).env_remove("DESTINATION"));
    let first = run();
    first.assert_says(0, &["delivered 200 events into 1 file in "]);
    assert_eq!(first.stdout.lines().count(), 1);
    run().assert_says(0, &["delivered 0 events"]);
    assert_eq!(output_in(&site.path("out/logs")), sample_log());
    let shapes: Vec<_> =
        site.out_files().iter().map(|path| path.replace(|c: char| c.is_ascii_digit(), "")).collect();
    assert!(shapes.contains(&"logs/--//access..log".to_owned()), "{shapes:?}");
}

#[test]
fn the_reference_page_is_current() {
    let page = fs::read_to_string(Path::new(REPOSITORY).join("docs/reference.md")).unwrap();
    assert!(page == flumen::reference(), "run: cargo run --example reference > docs/reference.md");
}

#[test]
fn the_tests_that_the_manual_names_exist() {
    let read = |path: &Path| fs::read_to_string(path).unwrap_or_default();
    let folders = ["tests", "wal"].map(|folder| Path::new(REPOSITORY).join(folder));
    let code: String = folders.iter().flat_map(|folder| files_in(folder)).map(|path| read(&path)).collect();
    let page = read(&Path::new(REPOSITORY).join("docs/testing.md"));
    let table = page.split_once("| Fault | Tests |").unwrap().1.split_once("\n\n").unwrap().0;
    let names: Vec<_> = table.split('`').skip(1).step_by(2).collect();
    let missing: Vec<_> = names.iter().filter(|name| !code.contains(&format!("fn {name}()"))).collect();
    assert!(!names.is_empty() && missing.is_empty(), "{missing:?}");
}

#[test]
fn the_extended_agent_runs_its_own_four_components() {
    let mut build = Command::new(env!("CARGO"));
    build
        .args(["build", "--quiet", "--offline", "--example", "extended_agent"])
        .args((!cfg!(debug_assertions)).then_some("--release"));
    Finished::of(build.current_dir(REPOSITORY)).assert_says(0, &[]);
    let (site, _) = readme_example();
    let mut agent = Command::new(Path::new(BINARY).with_file_name("examples/extended_agent"));
    agent
        .args("agent -f examples/extended-agent.conf --drain --data-dir data".split(' '))
        .current_dir(site.path(""));
    Finished::of(&mut agent).assert_says(0, &["1\n9\n25\ndelivered 6 events into 1 file"]);
    Finished::of(&mut agent).assert_says(0, &["delivered 0 events"]);
    assert_eq!(site.output(), "offset\tbody\n0\t0\n1\t4\n2\t16\n");
}
