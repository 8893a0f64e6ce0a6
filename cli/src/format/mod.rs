//! The formats of `umtrace report`, one file each.

mod json;
mod junit;
mod sarif;
mod text;

use clap::ValueEnum;
use umtrace_trace::report::Report;

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Text,
    Json,
    Sarif,
    Junit,
}

/// What the user asked for. A format heeds what applies to it.
#[derive(Clone, Copy)]
pub struct Style {
    pub colour: bool,
    pub show_notes: bool,
}

impl Format {
    pub fn render(self, report: &Report, style: Style) -> String {
        match self {
            Self::Text => text::render(report, style),
            Self::Json => json::render(report),
            Self::Sarif => sarif::render(report),
            Self::Junit => junit::render(report, style),
        }
    }
}
