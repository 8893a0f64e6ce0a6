//! Shows on a terminal how far the reading of a large trace has come. It clears itself when dropped.

use std::fs;
use std::path::Path;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use umtrace_trace::render::escape;

/// A smaller file is read in a moment, even if it is gzipped.
const LARGE_BYTES: u64 = 4 << 20;
const TICK: Duration = Duration::from_millis(100);

/// Follows the bytes of the file.
pub fn reading(path: &Path) -> ProgressBar {
    start(path, "reading {msg} {wide_bar} {percent}%")
}

/// For work of unknown length.
pub fn converting(path: &Path) -> ProgressBar {
    let spinner = start(path, "converting {wide_msg} {elapsed}");
    if !spinner.is_hidden() {
        spinner.enable_steady_tick(TICK);
    }
    spinner
}

fn start(path: &Path, template: &str) -> ProgressBar {
    let bytes = fs::metadata(path).map_or(0, |metadata| metadata.len());
    let style = ProgressStyle::with_template(template).ok().filter(|_| bytes >= LARGE_BYTES);
    let name = escape(&path.file_name().unwrap_or_default().to_string_lossy()).into_owned();
    style.map_or_else(ProgressBar::hidden, |style| ProgressBar::new(bytes).with_style(style).with_message(name))
}
