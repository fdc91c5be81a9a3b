//! Any frame with the right checksums is read or reported, and costs nothing before it.

#![no_main]

use flumen_fuzz::files::{Files, Frame};
use flumen_fuzz::{open_reader, read_to_end, simulate, verify};
use libfuzzer_sys::fuzz_target;

fuzz_target!(|frame: Frame| {
    simulate(|disk| {
        Files::around(frame).write(disk);
        verify(disk).expect("a frame can only be damage");
        assert!(read_to_end(open_reader(disk).unwrap()) >= 1);
    });
});
