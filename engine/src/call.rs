//! The program's call that an operation belongs to, and how it failed.

use crate::Place;
use crate::op::Context;

/// A CUDA function as the program named it.
#[derive(Debug, PartialEq, Eq)]
pub struct Api {
    pub name: &'static str,
    /// Which of the process's runtimes, each with a last error of its own. `None` for the driver.
    pub runtime: Option<u32>,
}

/// Enough of a call to point at it later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub api: &'static Api,
    pub call: u64,
    pub stack: u32,
    pub thread: u32,
}

impl Origin {
    pub(crate) fn place(&self, label: impl Into<String>) -> Place {
        Place { label: label.into(), api: self.api.name.into(), stack: self.stack, call: self.call }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub origin: Origin,
    /// The one that is current in the calling thread.
    pub context: Option<Context>,
    /// The thread is known never to have called `cudaSetDevice`.
    pub on_default_device: bool,
    /// Under `--pinpoint`, what a launch's stream records while it runs. Otherwise 0, which is no turn.
    pub turn: u32,
}

impl Call {
    pub(crate) fn device(&self) -> Option<u32> {
        self.context.map(|context| context.device)
    }
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub code: i32,
    pub name: String,
    /// False only when the caller's code certainly drops the status.
    pub read: bool,
    /// The driver's own words.
    pub log: Option<String>,
    /// Free and total bytes of the current device, after an allocation failure.
    pub memory: Option<(u64, u64)>,
}

/// Something only the process can tell. The engine never asks under its lock: it returns the
/// questions, changes nothing, and is called again once they are answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    Residence {
        address: u64,
    },
    /// Was the call made inside a library without source?
    InLibrary {
        stack: u32,
    },
}

pub type Asking<T> = Result<T, Vec<Question>>;
