//! `umtrace report`.

use std::env;
use std::fs::File;
use std::io::{self, IsTerminal};

use umtrace_trace::report::Report;
use umtrace_trace::schema::Record;
use umtrace_trace::settings::{Settings, variable, wants_colour};
use umtrace_trace::{Reader, Skimmed};

use crate::baseline::Baseline;
use crate::failure::{Failure, findings_status};
use crate::format::{Format, Style, View};
use crate::options::ReportOptions;
use crate::{output, traces};

pub fn report(options: &ReportOptions) -> Result<u8, Failure> {
    // The trace holds the outcome of the policy that it ran under, so the file in this folder plays no part.
    let no_config = |name: &str| (name == variable::CONFIG).then(|| "/dev/null".into());
    let settings = Settings::from_variables(|name| no_config(name).or_else(|| env::var_os(name)))?;
    let opener = traces::Opener::new(&options.symbols, true)?;
    if matches!(options.format, Format::Perfetto) && options.output.is_none() && io::stdout().is_terminal() {
        return Err("a Perfetto trace is binary; name a file for it with -o".to_owned().into());
    }
    let mut view = options.format.view().map_err(scratch_failure)?;
    let mut report = Report::new();
    for path in traces::named_by(options.trace.as_deref())? {
        if let Some(reader) = opener.open_for(&path, &mut report).map_err(|error| error.to_string())? {
            read(reader, &mut report, view.as_mut())?;
        }
    }
    if let Some(old) = &options.baseline {
        Baseline::read(old, &opener)?.apply(&mut report);
    }

    let colour = options.output.is_none() && wants_colour(&io::stdout());
    let style = Style { colour, show_notes: options.show_notes || settings.show_notes };
    match &options.output {
        Some(path) => File::create(path)
            .and_then(|mut file| view.write(&report, style, &mut file))
            .map_err(|error| format!("cannot write {}: {error}", path.display()))?,
        None => output::stream_to_stdout(|stdout| view.write(&report, style, stdout))?,
    }
    let summary = report.summary();
    let error_exitcode = options.error_exitcode.map(i32::from).or(settings.error_exitcode);
    Ok(findings_status(summary.errors > 0, summary.complete, error_exitcode))
}

fn read(mut reader: Reader, report: &mut Report, view: &mut dyn View) -> Result<(), String> {
    let header = Record::Header(reader.header().clone());
    report.add(&header);
    view.record(&header).map_err(scratch_failure)?;
    while let Some(item) = reader.skim() {
        match item.map_err(|error| error.to_string())? {
            Skimmed::Call(call) => {
                report.add_call(call);
                view.call(call).map_err(scratch_failure)?;
            }
            Skimmed::Other(record) => {
                report.add(&record);
                view.record(&record).map_err(scratch_failure)?;
            }
        }
    }
    Ok(())
}

fn scratch_failure(error: io::Error) -> String {
    format!("cannot write a temporary file in {}: {error}", env::temp_dir().display())
}
