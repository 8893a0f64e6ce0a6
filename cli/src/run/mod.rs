//! `umtrace run`.

mod child;
mod collector;
mod command;

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;
use std::{env, io};

use tempfile::NamedTempFile;
use umtrace_trace::policy::find_config;
use umtrace_trace::render::{escape, short_path};
use umtrace_trace::report::{Report, TextOptions};
use umtrace_trace::schema::{Ending, Notice, NoticeKind};
use umtrace_trace::settings::{Alarm, Settings, new_default_folder, unique_name, variable, wants_colour};

use crate::baseline::Baseline;
use crate::failure::{Failure, findings_status};
use crate::options::RunOptions;
use crate::{output, shim};
use collector::Collector;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub fn run(options: &RunOptions) -> Result<u8, Failure> {
    let baseline = options.baseline.as_deref().map(|old| Baseline::read(old, &Default::default())).transpose()?;
    let mut outcome =
        execute(Job { command: &options.command, variables: options.variables().collect(), children: true })?;
    if let Some(baseline) = baseline {
        baseline.apply(&mut outcome.report);
    }
    print_closing(&outcome.report, &outcome.folder, outcome.shows_notes());
    Ok(outcome.conclude(1))
}

pub struct Job<'a> {
    pub command: &'a [OsString],
    /// Override those of the environment.
    pub variables: HashMap<&'static str, OsString>,
    /// Whether the report covers the processes that the program starts.
    pub children: bool,
}

pub struct Outcome {
    pub report: Report,
    pub status: ExitStatus,
    folder: PathBuf,
    settings: Settings,
    unsaved_error: bool,
}

impl Outcome {
    pub fn shows_notes(&self) -> bool {
        self.settings.show_notes || !self.status.success()
    }

    /// Returns the exit status, or dies by the program's signal.
    pub fn conclude(&self, default_error_exitcode: i32) -> u8 {
        let summary = self.report.summary();
        let error_exitcode = self.settings.error_exitcode.or(Some(default_error_exitcode));
        match (self.status.signal(), self.status.code()) {
            (Some(signal), _) => child::die_by(signal),
            (_, Some(code @ 1..)) => code as u8,
            _ => findings_status(summary.errors > 0 || self.unsaved_error, summary.complete, error_exitcode),
        }
    }
}

/// Runs the program to its end and reads its traces.
pub fn execute(Job { command, mut variables, children }: Job) -> Result<Outcome, Failure> {
    let settings = Settings::from_variables(|name| variables.get(name).cloned().or_else(|| env::var_os(name)))?;
    let folder = settings.output.clone().unwrap_or_else(new_default_folder);
    check_writable(&folder)?;
    let shim = shim::unpack()?;
    let alarms = alarm_file(&shim)?;
    let run = unique_name();

    // Processes that start in another folder must find the same files.
    let config = config_path(variables.remove(variable::CONFIG))?;
    variables.extend([
        (variable::CONFIG, config),
        (variable::OUTPUT, folder.clone().into()),
        (variable::RUN, run.clone().into()),
        (variable::ALARM_FILE, alarms.path().into()),
    ]);
    let build = if settings.break_on_error { command::under_gdb } else { command::direct };
    let mut command = build(command, &shim);
    command.envs(variables);
    let program = command.get_program().to_owned();
    let running = child::start(command).map_err(|error| Failure::cannot_start(&program, &error))?;

    // In the name of a trace, the process id comes just before the run.
    let selector = if children { run } else { format!("{}-{run}", running.pid) };
    let mut collector = Collector::new(&folder, &selector, running.pid);
    let status = wait(&running, &mut collector).map_err(|error| format!("cannot wait for the program: {error}"))?;
    let mut report = collector.finish(status.code().map(Ending::Exit).or(status.signal().map(Ending::Signal)));
    let unsaved_error = add_alarms(alarms, &mut report);
    Ok(Outcome { report, status, folder, settings, unsaved_error })
}

fn wait(running: &child::Running, collector: &mut Collector) -> io::Result<ExitStatus> {
    loop {
        match running.exit.recv_timeout(POLL_INTERVAL) {
            Ok(status) => return status,
            Err(RecvTimeoutError::Timeout) => collector.poll(),
            Err(error) => return Err(io::Error::other(error)),
        }
    }
}

/// Makes nothing, since a program that never uses CUDA leaves no folder.
fn check_writable(folder: &Path) -> Result<(), String> {
    let nearest = folder.ancestors().find(|path| path.symlink_metadata().is_ok()).unwrap_or(folder);
    let probe = tempfile::tempfile_in(nearest).map(drop);
    // The error's own text would name the probe.
    probe.map_err(|error| {
        format!("cannot write a trace to {}: {}; choose another folder with -o", folder.display(), error.kind())
    })
}

/// The absolute path of the configuration in force; an empty file if there is none.
fn config_path(option: Option<OsString>) -> Result<OsString, String> {
    let named = option.or_else(|| env::var_os(variable::CONFIG)).filter(|path| !path.is_empty());
    let path = named.map(Into::into).or_else(find_config).unwrap_or_else(|| "/dev/null".into());
    // A pipe would be empty by the time the program reads it.
    match path.canonicalize() {
        Ok(real) if real.is_file() || real == Path::new("/dev/null") => Ok(real.into()),
        _ => Err(format!("{} must be an ordinary file, since each process reads it", path.display())),
    }
}

fn alarm_file(shim: &Path) -> Result<NamedTempFile, String> {
    let create = |folder: &Path| {
        let file = tempfile::Builder::new().prefix("umtrace-alarms-").tempfile_in(folder)?;
        Alarm::prepare(file.as_file()).map(|()| file)
    };
    let file = create(&env::temp_dir()).or_else(|_| create(shim.parent().unwrap_or(shim)));
    file.map_err(|error| format!("cannot create a temporary file: {error}; set TMPDIR"))
}

/// Returns whether there was an error that the trace lacks.
fn add_alarms(file: NamedTempFile, report: &mut Report) -> bool {
    let mut check = |alarm: Alarm, message: &str| {
        let raised = alarm.is_raised(file.as_file()).unwrap_or(true);
        if raised {
            report.add_notice(&Notice { kind: NoticeKind::CheckingOff, message: message.to_owned() });
        }
        raised
    };
    check(Alarm::Unchecked, "checking was turned off in a process");
    check(Alarm::UnsavedProcess, "a process could not write its trace, so its findings are only above");
    check(Alarm::UnsavedError, "an error was found and printed, but could not be saved")
}

fn print_closing(report: &Report, folder: &Path, show_notes: bool) {
    let mut text = report.text(TextOptions { colour: wants_colour(&io::stderr()), show_notes, skip_printed: true });
    if report.summary().processes > 0 {
        text += &format!("  trace: {}\n", escape(short_path(&folder.to_string_lossy())));
    }
    output::to_stderr(&text);
}
