//! A small ext4 file system on a loop device. Mounting it takes root, or `sudo`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::Finished;

/// Unmounted when it is dropped.
pub struct Volume {
    image: PathBuf,
    mount_point: PathBuf,
}

#[track_caller]
pub fn as_root(program: &str, arguments: &[&str], paths: &[&Path]) -> Finished {
    let mut command = Command::new(if rustix::process::geteuid().is_root() { "env" } else { "sudo" });
    Finished::of(command.arg(program).args(arguments).args(paths))
}

impl Volume {
    pub fn create(image: &Path, mount_point: &Path, mib: u64) -> Self {
        fs::File::create(image).unwrap().set_len(mib << 20).unwrap();
        let options = ["-q", "-b", "4096", "-E", "lazy_itable_init=0,lazy_journal_init=0"];
        as_root("mkfs.ext4", &options, &[image]).assert_says(0, &[]);
        let volume = Self::mount(image, mount_point);
        as_root("chmod", &["777"], &[mount_point]).assert_says(0, &[]);
        as_root("sync", &["--file-system"], &[mount_point]).assert_says(0, &[]);
        volume
    }

    /// Replays the journal, as the first mount after a power cut does.
    fn mount(image: &Path, mount_point: &Path) -> Self {
        fs::create_dir_all(mount_point).unwrap();
        // The journal is not committed on a timer, so nothing becomes durable by luck.
        as_root("mount", &["-o", "loop,commit=600"], &[image, mount_point]).assert_says(0, &[]);
        Self { image: image.to_owned(), mount_point: mount_point.to_owned() }
    }

    /// Goes on with what the device holds now, and without the page cache. Nothing may be using the
    /// file system: the image is copied while it is still mounted, and must not change meanwhile.
    pub fn cut_power(self) -> Self {
        let (image, mount_point, copy) =
            (self.image.clone(), self.mount_point.clone(), self.image.with_extension("cut"));
        let copy_of = |to: &Path| as_root("cp", &["--sparse=always"], &[&image, to]).assert_says(0, &[]);
        // Writeback may begin at any time. A copy that still equals the image afterwards is of one moment.
        copy_of(&copy);
        while as_root("cmp", &["--silent"], &[&image, &copy]).code != Some(0) {
            copy_of(&copy);
        }
        drop(self);
        fs::rename(&copy, &image).unwrap();
        Self::mount(&image, &mount_point)
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        as_root("umount", &["--lazy"], &[&self.mount_point]);
    }
}
