//! `umtrace report`.

use std::{env, fs, io};

use umtrace_trace::report::Report;
use umtrace_trace::settings::{Settings, variable, wants_colour};

use crate::baseline::Baseline;
use crate::failure::{Failure, findings_status};
use crate::format::Style;
use crate::options::ReportOptions;
use crate::{output, traces};

pub fn report(options: &ReportOptions) -> Result<u8, Failure> {
    // The trace holds the outcome of the policy that it ran under, so the file in this folder plays no part.
    let no_config = |name: &str| (name == variable::CONFIG).then(|| "/dev/null".into());
    let settings = Settings::from_variables(|name| no_config(name).or_else(|| env::var_os(name)))?;
    let opener = traces::Opener::new(&options.symbols, true)?;
    let mut report = Report::new();
    for path in traces::named_by(options.trace.as_deref())? {
        opener.read(&path, &mut report).map_err(|error| error.to_string())?;
    }
    if let Some(old) = &options.baseline {
        Baseline::read(old, &opener)?.apply(&mut report);
    }

    let colour = options.output.is_none() && wants_colour(&io::stdout());
    let text = options.format.render(&report, Style { colour, show_notes: options.show_notes || settings.show_notes });
    match &options.output {
        Some(path) => fs::write(path, text).map_err(|error| format!("cannot write {}: {error}", path.display()))?,
        None => output::to_stdout(text.as_bytes())?,
    }
    let summary = report.summary();
    let error_exitcode = options.error_exitcode.map(i32::from).or(settings.error_exitcode);
    Ok(findings_status(summary.errors > 0, summary.complete, error_exitcode))
}
