//! Columns of figures, with the text that they are about at the end, where its length does no harm.

use umtrace_trace::render::escape;

/// Each line is indented by `indent` spaces and ends with a line end.
pub fn table<const N: usize>(indent: usize, rows: &[[String; N]]) -> String {
    let widths: [usize; N] = std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let figures: String =
            row[..N - 1].iter().zip(widths).map(|(cell, width)| format!("{cell:>width$}  ")).collect();
        format!("{:indent$}{figures}{}\n", "", escape(&row[N - 1]))
    };
    rows.iter().map(line).collect()
}
