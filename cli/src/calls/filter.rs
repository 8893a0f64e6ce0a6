//! The filters that look at one call alone.

use clap::Args;
use foldhash::HashMap;
use glob::Pattern;
use umtrace_trace::schema::{Hex, parse_integer};
use umtrace_trace::{CallLine, Catalog};

use crate::review::allows;

#[derive(Args, Default, PartialEq)]
pub struct FilterOptions {
    /// Only these functions; * and ? are wildcards
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    api: Vec<Pattern>,
    /// Only launches of kernels whose name holds TEXT
    #[arg(long, value_name = "TEXT")]
    kernel: Vec<String>,
    /// Only calls made with one of these devices current
    #[arg(long, value_name = "N", value_delimiter = ',')]
    device: Vec<u32>,
    /// Only these streams: legacy, per-thread or a handle
    #[arg(long, value_delimiter = ',', value_parser = parse_stream)]
    stream: Vec<String>,
    /// Only these threads
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    thread: Vec<u32>,
    /// Only calls that failed or never returned
    #[arg(long)]
    failed: bool,
    /// Only calls that began at least this long after the process's start: 1.5 (seconds), 20ms, 2h
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<u64>,
    /// Only calls that began at most this long after it
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<u64>,
}

/// For one process. Each name is matched once.
pub struct Filter<'a> {
    options: &'a FilterOptions,
    apis: HashMap<String, bool>,
    kernels: HashMap<u32, bool>,
}

impl<'a> Filter<'a> {
    pub fn new(options: &'a FilterOptions) -> Self {
        Self { options, apis: HashMap::default(), kernels: HashMap::default() }
    }

    pub fn accepts(&mut self, call: &CallLine, catalog: &Catalog) -> bool {
        let options = self.options;
        allows(&options.device, call.device)
            && allows(&options.thread, Some(call.thread))
            && (options.stream.is_empty() || options.stream.iter().any(|name| call.stream.as_deref() == Some(name)))
            && !(options.failed && call.succeeded())
            && (options.since.unwrap_or(0)..=options.until.unwrap_or(u64::MAX)).contains(&call.time)
            && (options.api.is_empty() || self.accepts_api(&call.api))
            && (options.kernel.is_empty()
                || call.launch.is_some_and(|launch| self.accepts_kernel(launch.kernel, catalog)))
    }

    fn accepts_api(&mut self, api: &str) -> bool {
        if let Some(&known) = self.apis.get(api) {
            return known;
        }
        // From CUDA 13 on, `<<<...>>>` calls `__cudaLaunchKernel`.
        let matches = |pattern: &Pattern| pattern.matches(api) || pattern.matches(api.trim_start_matches('_'));
        *self.apis.entry(api.to_owned()).or_insert(self.options.api.iter().any(matches))
    }

    fn accepts_kernel(&mut self, id: u32, catalog: &Catalog) -> bool {
        let matches = || self.options.kernel.iter().any(|text| catalog.kernel(id).contains(text));
        *self.kernels.entry(id).or_insert_with(matches)
    }
}

/// As the trace spells it.
fn parse_stream(text: &str) -> Result<String, &'static str> {
    match (text, parse_integer(text)) {
        ("legacy", _) | (_, Some(0)) => Ok("legacy".into()),
        ("per-thread", _) => Ok(text.into()),
        (_, Some(handle)) => Ok(Hex(handle).to_string()),
        _ => Err("expected legacy, per-thread or a handle such as 0x55d0c0"),
    }
}

/// In nanoseconds.
fn parse_time(text: &str) -> Result<u64, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| std::time::Duration::try_from_secs_f64(seconds).ok());
    let time =
        seconds.or_else(|| humantime::parse_duration(text).ok()).ok_or("expected a time such as 1.5, 20ms or 2h")?;
    Ok(time.as_nanos().try_into().unwrap_or(u64::MAX))
}
