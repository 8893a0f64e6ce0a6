//! `umtrace run`.

mod child;
mod collector;
mod command;
mod inherited;
mod pace;
mod preparation;

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Instant;
use std::{env, io};

use umtrace_alarms::{Alarm, Alarms};
use umtrace_trace::render::{escape, short_path};
use umtrace_trace::report::{Report, TextOptions};
use umtrace_trace::schema::{Ending, Notice, NoticeKind};
use umtrace_trace::settings::{Settings, new_default_folder, unique_name, variable, wants_colour};

use crate::baseline::Baseline;
use crate::failure::{Failure, findings_status};
use crate::options::RunOptions;
use crate::{output, shim};
use collector::Collector;
use preparation::{check_folder, config_path};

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
    inherited::survive_file_size_limit();
    check_folder(&folder)?;
    let shim = shim::unpack()?;
    let alarms = Alarms::create().map_err(|error| format!("cannot create shared memory: {error}"))?;
    // Containers that start together can have the same time and process id.
    let run = format!("{}-{:08x}", unique_name(), alarms.token() as u32);

    // Processes that start in another folder must find the same files.
    let config = config_path(variables.remove(variable::CONFIG))?;
    variables.extend([
        (variable::CONFIG, config),
        (variable::OUTPUT, folder.clone().into()),
        (variable::RUN, run.clone().into()),
        (variable::ALARMS, alarms.address().into()),
    ]);
    let build = if settings.break_on_error { command::under_gdb } else { command::direct };
    let mut command = build(command, &shim::preload_list(&shim, settings.watch.guard.is_some())?);
    command.envs(variables);
    let program = command.get_program().to_owned();
    let running = child::start(command).map_err(|error| Failure::cannot_start(&program, &error))?;

    let mut collector = Collector::new(&folder, &run, running.pid, children);
    let status = wait(&running, &mut collector).map_err(|error| format!("cannot wait for the program: {error}"))?;
    let ending = status.code().map(Ending::Exit).or(status.signal().map(Ending::Signal));
    let mut report = collector.finish(ending, alarms.traces_begun());
    for message in alarms.messages() {
        report.add_notice(&Notice { kind: NoticeKind::CheckingOff, message: message.to_owned() });
    }
    let unsaved_error = alarms.is_raised(Alarm::UnsavedError);
    Ok(Outcome { report, status, folder, settings, unsaved_error })
}

fn wait(running: &child::Running, collector: &mut Collector) -> io::Result<ExitStatus> {
    let (start, mut pause) = (Instant::now(), pace::SHORTEST);
    loop {
        match running.exit.recv_timeout(pause) {
            Ok(status) => return status,
            Err(RecvTimeoutError::Timeout) => {
                let woken = Instant::now();
                collector.poll();
                pause = pace::next(pause, woken.elapsed(), start.elapsed());
            }
            Err(error) => return Err(io::Error::other(error)),
        }
    }
}

fn print_closing(report: &Report, folder: &Path, show_notes: bool) {
    let mut text = report.text(TextOptions { colour: wants_colour(&io::stderr()), show_notes, skip_printed: true });
    if report.summary().processes > 0 {
        text += &format!("  trace: {}\n", escape(short_path(&folder.to_string_lossy())));
    }
    output::to_stderr(&text);
}
