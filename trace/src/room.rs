//! How far a file may grow. Writing past the size limit would kill the process with `SIGXFSZ`.

use std::os::fd::BorrowedFd;

use rustix::process::{Resource, getrlimit};

/// Calls leave this much of the disk to the program, or a twentieth of a small disk.
const DISK_MARGIN_BYTES: u64 = 256 << 20;

/// In bytes.
pub struct Room {
    pub under_limit: u64,
    pub on_disk: u64,
    /// What can be taken without coming close to filling the disk.
    pub spare_on_disk: u64,
}

impl Room {
    /// The room after the first `length` bytes of `file`.
    pub fn of(file: BorrowedFd, length: u64) -> Self {
        let under_limit = getrlimit(Resource::Fsize).current.map_or(u64::MAX, |limit| limit.saturating_sub(length));
        // Some network and FUSE file systems give no figures, or zeros.
        let Some(disk) = rustix::fs::fstatvfs(file).ok().filter(|disk| disk.f_blocks > 0) else {
            return Self { under_limit, on_disk: u64::MAX, spare_on_disk: u64::MAX };
        };
        let on_disk = disk.f_bavail.saturating_mul(disk.f_frsize);
        let margin = DISK_MARGIN_BYTES.min(disk.f_blocks.saturating_mul(disk.f_frsize) / 20);
        Self { under_limit, on_disk, spare_on_disk: on_disk.saturating_sub(margin) }
    }
}
