//! A finding whose places are lines of source.

use serde::{Deserialize, Serialize};
use umtrace_engine::{Rule, Severity};

use super::Hex;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Finding {
    /// Unique in its process.
    pub id: u32,
    #[cfg_attr(test, schemars(schema_with = "super::json_schema::rule"))]
    pub rule: Rule,
    #[cfg_attr(test, schemars(schema_with = "super::json_schema::severity"))]
    pub severity: Severity,
    pub message: String,
    pub help: String,
    pub count: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub returned: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel: Option<String>,
    /// The CUDA function at `location`. Empty for a memory access.
    #[serde(default)]
    pub api: String,
    /// What to say at `location`.
    #[serde(default)]
    pub label: String,
    pub location: Location,
    #[serde(default)]
    pub related: Vec<Related>,
    /// The `seq` of the call.
    pub call: u64,
    pub stack: u32,
    /// The user's policy hides this finding.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub suppressed: bool,
    /// The process printed this text itself.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub printed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Related {
    pub label: String,
    pub location: Location,
    #[serde(default)]
    pub api: String,
    pub call: u64,
    pub stack: u32,
}

/// `file`, `line` and `function` are always written, as `null` if unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Location {
    pub file: Option<String>,
    pub line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column: Option<u32>,
    pub function: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function_offset: Option<Hex>,
    /// The path of the executable or library.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<Hex>,
    /// The library that called CUDA on this line's behalf, if that is not `module`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub through: Option<String>,
    /// The text of the line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// The frames further out, innermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub callers: Vec<Location>,
    /// At a line of Python: the Python frames further in, innermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub python_callees: Vec<Location>,
    /// At a line of Python, and only there: the place in compiled code that called CUDA.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub native: Option<Box<Location>>,
}

impl Location {
    /// `native`, if it has a line. One line of Python can lead to many, each with a bug of its own.
    pub fn native_line(&self) -> Option<&Self> {
        self.native.as_deref().filter(|native| native.line.is_some())
    }
}
