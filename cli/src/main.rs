//! The `umtrace` command.

mod explain;
mod failure;
mod format;
mod options;
mod output;
mod report;
mod run;
mod shim;
mod traces;

use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;

use clap::Parser;

use failure::{Failure, OWN_FAILURE};
use options::{Command, Options};

fn main() -> ExitCode {
    let status = match Options::try_parse() {
        Ok(options) => execute(options.command).unwrap_or_else(|failure| {
            output::complain(&failure.message);
            failure.status
        }),
        // clap's own status, 2, could be taken for the program's.
        Err(usage) => match usage.print() {
            Ok(()) if !usage.use_stderr() => 0,
            _ => OWN_FAILURE,
        },
    };
    status.into()
}

fn execute(command: Command) -> Result<u8, Failure> {
    let text = match command {
        Command::Run(options) => return run::run(&options),
        Command::Report(options) => return report::report(&options),
        Command::Explain { rule } => rule.map_or_else(explain::list_rules, explain::page).into_bytes(),
        Command::ShimPath => [shim::unpack()?.as_os_str().as_bytes(), b"\n"].concat(),
    };
    output::to_stdout(&text).map(|()| 0)
}
