//! A small filesystem of the test's own, which it can fill.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use tempfile::{NamedTempFile, TempDir};

use crate::server::is_root;

/// Room for a PostgreSQL server and its log. A tmpfs takes memory only for what it holds.
const OPTIONS: &str = "size=256m,mode=0777";

pub struct Disk(TempDir);

impl Disk {
    pub fn mount() -> Self {
        let folder = tempfile::Builder::new().prefix("capply-disk-").tempdir().unwrap();
        let mounted = as_root("mount").args(["-t", "tmpfs", "-o", OPTIONS, "tmpfs"]).arg(folder.path()).status();
        assert!(
            mounted.is_ok_and(|status| status.success()),
            "cannot mount a tmpfs: run the tests as root, or allow `sudo mount` and `sudo umount` without a password; \
             a container also needs CAP_SYS_ADMIN"
        );
        Self(folder)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Leaves about `room` bytes free, until the file is dropped.
    pub fn fill(&self, room: u64) -> NamedTempFile {
        let filler = NamedTempFile::new_in(self.path()).unwrap();
        let (mut file, zeros): (&File, _) = (filler.as_file(), vec![0; 1 << 20]);
        while file.write_all(&zeros).is_ok() {}
        file.set_len(file.metadata().unwrap().len().saturating_sub(room)).unwrap();
        filler
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        // Lazily, as a crashed server's last processes may still be leaving. tests/run takes care of a failure.
        as_root("umount").arg("--lazy").arg(self.path()).status().ok();
    }
}

fn as_root(program: &str) -> Command {
    if is_root() {
        return Command::new(program);
    }
    let mut command = Command::new("sudo");
    command.args(["--non-interactive", program]);
    command
}
