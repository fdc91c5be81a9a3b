//! Whatever the checkpoint says, a sound log opens, and delivers all that it has and is given.

#![no_main]

use flumen_fuzz::files::{Checkpoint, Files};
use flumen_fuzz::{deliver, open_log, open_reader, read_to_end, simulate, verify};
use libfuzzer_sys::fuzz_target;

fuzz_target!(|checkpoint: Checkpoint| {
    simulate(|disk| {
        Files::beside(checkpoint).write(disk);
        verify(disk).unwrap();
        assert_eq!(read_to_end(open_reader(disk).unwrap()), 2);
        assert_eq!(deliver(&open_log(disk).unwrap()), 3);
        assert_eq!(deliver(&open_log(disk).unwrap()), 1);
    });
});
