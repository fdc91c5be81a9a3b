//! Files for the agent and its peers to read.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

use tempfile::TempDir;

use crate::common::scratch;

pub type LineMaker = fn(&mut fastrand::Rng, u64, &mut Vec<u8>);

/// A folder of `*.log` files, synced, and still in the page cache as fresh logs are.
pub struct Input {
    pub dir: TempDir,
    pub files: Vec<PathBuf>,
    pub lines: u64,
    pub bytes: u64,
}

impl Input {
    pub fn generate(files: u64, lines: u64, make_line: LineMaker) -> Self {
        let (mut input, mut rng) =
            (Self { dir: scratch(), files: Vec::new(), lines, bytes: 0 }, fastrand::Rng::with_seed(1));
        for index in 0..files {
            let path = input.dir.path().join(format!("{index}.log"));
            let (mut file, mut line) =
                (BufWriter::with_capacity(1 << 20, File::create(&path).unwrap()), Vec::new());
            for number in lines / files * index..lines / files * (index + 1) {
                line.clear();
                make_line(&mut rng, number, &mut line);
                file.write_all(&line).unwrap();
                input.bytes += line.len() as u64;
            }
            file.flush().unwrap();
            input.files.push(path);
        }
        rustix::fs::sync();
        input
    }
}

pub fn short_line(rng: &mut fastrand::Rng, number: u64, out: &mut Vec<u8>) {
    writeln!(out, "{number:012} sensor-{:04} t={:+010.4} ok", rng.u16(..5000), rng.f64() * 100.0).unwrap();
}

pub fn long_line(rng: &mut fastrand::Rng, _: u64, out: &mut Vec<u8>) {
    out.extend((0..rng.usize(8_000..24_000)).map(|_| rng.alphanumeric() as u8).chain([b'\n']));
}

pub fn crlf_line(rng: &mut fastrand::Rng, number: u64, out: &mut Vec<u8>) {
    crate::common::access_line(rng, number, out);
    out.insert(out.len() - 1, b'\r');
}
