//! What the engine reports. Places are still stack ids here; the trace crate turns them into lines.

use serde::{Deserialize, Serialize};

use crate::Rule;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Advice, or a failure that programs provoke on purpose.
    Note,
    /// Probably a bug.
    Warning,
    /// Certainly a bug; fails the run.
    Error,
}

/// One call that a finding points at.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub label: String,
    /// The CUDA function that was called. Empty for a memory access.
    pub api: String,
    pub stack: u32,
    /// The call's number in its process.
    pub call: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub rule: Rule,
    pub severity: Severity,
    pub message: String,
    pub help: String,
    /// The name of the status that CUDA answered, where that adds to the story.
    pub returned: Option<String>,
    /// The demangled kernel concerned. Findings about different kernels never fold.
    pub kernel: Option<String>,
    pub place: Place,
    pub related: Vec<Place>,
}

/// A change to the findings of a process. Ids count up from 0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Update {
    /// The finding is new, or has gained severity or places; this text replaces the last.
    Text { id: u32, finding: Box<Finding> },
    /// `count` occurrences are certain. `suspected` more stand unless a later call clears them, so
    /// they count once the process has ended, however it ended. With both at 0 there is no finding.
    Tally { id: u32, count: u64, suspected: u64 },
}
