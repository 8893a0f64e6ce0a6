//! How each process ended, then what `umtrace run` prints, with every finding in full.

use umtrace_trace::report::{Report, TextOptions};

use super::Style;

pub fn render(report: &Report, style: Style) -> String {
    report.endings()
        + &report.text(TextOptions { colour: style.colour, show_notes: style.show_notes, skip_printed: false })
}
