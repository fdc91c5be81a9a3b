//! Numbered lines, and the audit that they arrived exactly.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::Write;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::Duration;

use super::Site;

/// Lines of one length, the worst case for telling files apart. Each names its file and its number.
pub fn lines(file: impl Display, numbers: Range<u64>) -> String {
    numbers.map(|number| format!("{file:0>6} {number:09} GET /index.html HTTP/1.1 200\n")).collect()
}

/// Each line is there once, byte for byte, and in order within its file.
#[track_caller]
pub fn assert_exact(output: &str, input: &str) {
    audit(output, input, true);
}

/// Each line is there once, in any order.
#[track_caller]
pub fn assert_once(output: &str, input: &str) {
    audit(output, input, false);
}

#[track_caller]
fn audit(output: &str, input: &str, is_ordered: bool) {
    fn by_file(text: &str, is_ordered: bool) -> BTreeMap<&str, Vec<&str>> {
        let mut files = BTreeMap::<_, Vec<_>>::new();
        text.split_inclusive('\n')
            .for_each(|line| files.entry(line.split(' ').next().unwrap()).or_default().push(line));
        files.values_mut().filter(|_| !is_ordered).for_each(|lines| lines.sort_unstable());
        files
    }
    assert!(!input.is_empty());
    let (found, wanted, none) = (by_file(output, is_ordered), by_file(input, is_ordered), Vec::new());
    for file in wanted.keys().chain(found.keys()) {
        let (found, wanted) = (found.get(file).unwrap_or(&none), wanted.get(file).unwrap_or(&none));
        let at = found.iter().zip(wanted).take_while(|(a, b)| a == b).count();
        assert!(
            found == wanted,
            "file {file}: {} lines for {}; line {at} is {:?}, not {:?}",
            found.len(),
            wanted.len(),
            found.get(at),
            wanted.get(at)
        );
    }
}

/// Writes `in/app.log` without pause and renames it to `in/app.log.<n>` every `period`, while
/// `work` runs. After each rename it adds lines through its old descriptor. Returns all that it wrote.
pub fn while_rotating(site: &Site, period: Duration, work: impl FnOnce()) -> String {
    struct RaiseOnDrop<'a>(&'a AtomicBool);
    impl Drop for RaiseOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    let is_done = AtomicBool::new(false);
    let write = || {
        let (mut all, mut rng) = (String::new(), fastrand::Rng::with_seed(1));
        for generation in (0..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
            let (mut file, mut next) = (site.open("in/app.log"), 0);
            for step in 0..12 {
                if step == 10 {
                    site.rename("in/app.log", &format!("in/app.log.{generation}"));
                }
                let text = lines(generation, next..next + rng.u64(1..40));
                // In two writes, so that the agent also meets unfinished lines.
                let (front, back) = text.as_bytes().split_at(rng.usize(..text.len()));
                file.write_all(front).and_then(|()| file.write_all(back)).unwrap();
                next += text.lines().count() as u64;
                all += &text;
                sleep(period / 12);
            }
        }
        all
    };
    thread::scope(|scope| {
        let (writer, done) = (scope.spawn(write), RaiseOnDrop(&is_done));
        work();
        drop(done);
        writer.join().unwrap()
    })
}

/// Kills the agent 50 times, at random moments, while its input grows and rotates. Then drains.
/// Returns the input.
pub fn kill_fifty_times(site: &Site, longest_life_ms: u64) -> String {
    // What was rotated before an agent's very first start is history, and not shipped.
    site.drain();
    let input = while_rotating(site, Duration::from_millis(70), || kill_often(site, 50, longest_life_ms));
    site.drain();
    input
}

/// Starts the agent so many times, and kills it at a random moment.
pub fn kill_often(site: &Site, times: u64, longest_life_ms: u64) {
    let mut rng = fastrand::Rng::with_seed(times);
    for _ in 0..times {
        let agent = site.start();
        sleep(Duration::from_micros(rng.u64(..1000 * longest_life_ms)));
        assert!(!agent.log().contains("panicked"));
        drop(agent);
        sleep(Duration::from_millis(rng.u64(..100)));
    }
}
