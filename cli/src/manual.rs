//! The man page and the shell completions, made from the definition of the command line.

use std::io;

use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;

use crate::options::Options;
use crate::sanitizer::SanitizerOptions;

/// One page, with a section for each command.
pub fn man_page() -> Result<Vec<u8>, String> {
    let mut root = Options::command().disable_help_subcommand(true);
    root.build();
    let (man, mut page) = (Man::new(root.clone()), Vec::new());
    let write = |page: &mut Vec<u8>| {
        man.render_title(page)?;
        man.render_name_section(page)?;
        man.render_synopsis_section(page)?;
        for command in root.get_subcommands() {
            section(&format!("umtrace {}", command.get_name()), command.clone(), page)?;
        }
        section("in place of compute-sanitizer", SanitizerOptions::command(), page)?;
        man.render_version_section(page)
    };
    write(&mut page).map_err(|error| format!("cannot make the man page: {error}"))?;
    Ok(page)
}

fn section(title: &str, command: Command, page: &mut Vec<u8>) -> io::Result<()> {
    let (man, mut body) = (Man::new(command), Vec::new());
    man.render_description_section(&mut body)?;
    man.render_synopsis_section(&mut body)?;
    man.render_options_section(&mut body)?;
    // Each part comes with a heading of its own, which becomes a paragraph break.
    let body = String::from_utf8_lossy(&body);
    let lines = body.lines().flat_map(|line| [if line.starts_with(".SH") { ".PP" } else { line }, "\n"]);
    page.extend(format!(".SH \"{}\"\n{}", title.to_uppercase(), lines.collect::<String>()).into_bytes());
    Ok(())
}

pub fn completions(shell: Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Options::command(), "umtrace", &mut script);
    script
}

/// The part of `--help` about running with no command.
pub fn sanitizer_help() -> String {
    let template = "In place of compute-sanitizer or cuda-memcheck: {usage}\n{options}";
    SanitizerOptions::command().help_template(template).render_help().to_string()
}
