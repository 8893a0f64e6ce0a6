//! Describes the calling process.

use std::time::SystemTime;

use rustix::process::{Pid, getppid};
use umtrace_trace::schema::{FORMAT_VERSION, Header};

/// Set by Open MPI, PMIx, MPICH, MVAPICH, Cray PALS, torchrun and Slurm. Slurm's comes last because the
/// other launchers run inside it.
const RANK_VARIABLES: [&str; 7] =
    ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "PALS_RANKID", "RANK", "SLURM_PROCID"];

/// A header that starts now.
pub fn this_process(run: Option<String>) -> Header {
    Header {
        version: FORMAT_VERSION,
        pid: std::process::id(),
        parent: Pid::as_raw(getppid()) as u32,
        host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        command: command(),
        start: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as u64),
        rank: RANK_VARIABLES.iter().find_map(|name| std::env::var(name).ok()?.parse().ok()),
        run,
    }
}

/// `std::env::args` is empty until this library's constructors have run, and CUDA can be called earlier.
fn command() -> Vec<String> {
    let Ok(line) = std::fs::read("/proc/self/cmdline") else {
        return std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    };
    String::from_utf8_lossy(&line).split_terminator('\0').map(str::to_owned).collect()
}
