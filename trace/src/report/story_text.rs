//! The stories of a run as text. Processes that ended alike are told once.

use std::fmt::{self, Display, Formatter};

use super::story::{Fate, Story};
use crate::render::{counted, describe, escape, file_name};

const THREADS_SHOWN: usize = 16;
const PIDS_SHOWN: usize = 4;
/// From 1 on, as Linux numbers them on x86-64 and aarch64.
const SIGNALS: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE", "ALRM", "TERM",
    "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG", "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO",
    "PWR", "SYS",
];

/// A process's id and rank.
pub type Identity = (u32, Option<u32>);

impl Display for Fate {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Exit(status) => write!(formatter, "exited with status {status}"),
            Self::Signal(signal) => match SIGNALS.get((signal as usize).wrapping_sub(1)) {
                Some(name) => write!(formatter, "killed by SIG{name}"),
                None => write!(formatter, "killed by signal {signal}"),
            },
            Self::Running => write!(formatter, "still running"),
            Self::Vanished => write!(formatter, "ended without calling exit (a signal, _exit or exec)"),
            Self::CutShort => write!(formatter, "the trace was cut short, so the ending is unknown"),
        }
    }
}

/// `app, rank 3 (pid 41 on node)`. Escaped.
pub fn process_name(command: &[String], (pid, rank): Identity, host: &str) -> String {
    let rank = rank.map(|rank| format!(", rank {rank}")).unwrap_or_default();
    escape(&format!("{}{rank} (pid {pid} on {host})", program(command))).into_owned()
}

/// `ranks 0-3, 7`, or `pids 41, 42` unless all have a rank.
pub fn process_list(processes: &[Identity]) -> String {
    let Some(mut ranks) = processes.iter().map(|&(_, rank)| rank).collect::<Option<Vec<_>>>() else {
        let pids: Vec<_> = processes.iter().take(PIDS_SHOWN).map(|(pid, _)| pid.to_string()).collect();
        let more = (processes.len() > PIDS_SHOWN).then(|| format!(" and {} more", processes.len() - PIDS_SHOWN));
        return format!(
            "{} {}{}",
            if pids.len() == 1 { "pid" } else { "pids" },
            pids.join(", "),
            more.unwrap_or_default()
        );
    };
    ranks.sort_unstable();
    ranks.dedup();
    let span = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let spans: Vec<_> = ranks.chunk_by(|a, b| b - a == 1).map(span).collect();
    format!("{} {}", if ranks.len() == 1 { "rank" } else { "ranks" }, spans.join(", "))
}

/// Each ending, with the last calls unless it was a success.
pub fn in_full(stories: &[Story]) -> String {
    let mut text = String::new();
    for group in groups(stories) {
        let first = group[0];
        text += &format!("{}: {}\n", group_name(&group), first.fate);
        for (thread, call) in first.in_flight() {
            text += &format!("  in flight on thread {}: {} at {}\n", thread.id, call.request, describe(&call.location));
        }
        let whose = (group.len() > 1).then(|| format!(" in {}", process_list(&[(first.pid, first.rank)])));
        for thread in first.threads.iter().take(THREADS_SHOWN) {
            text += &format!("  last calls of thread {}{}:\n", thread.id, whose.as_deref().unwrap_or_default());
            text.extend(
                thread.last_calls.iter().map(|call| format!("  {} at {}\n", call.text, describe(&call.location))),
            );
        }
        if let Some(more @ 1..) = first.threads.len().checked_sub(THREADS_SHOWN) {
            text += &format!(
                "  and {} (see `umtrace calls --thread`)\n",
                counted(more as u64, "more thread", "more threads")
            );
        }
        text += "\n";
    }
    text
}

/// A line for each call that a process died in.
pub fn in_brief(stories: &[Story]) -> Vec<String> {
    let mut lines = Vec::new();
    for group in groups(stories).into_iter().filter(|group| group[0].fate != Fate::Running) {
        let (name, fate) = (group_name(&group), group[0].fate);
        lines.extend(
            group[0].in_flight().take(THREADS_SHOWN).map(|(_, call)| {
                format!("in flight: {} at {}; {name}: {fate}", call.request, describe(&call.location))
            }),
        );
    }
    lines
}

/// The same program and fate, with the same last call on the foremost thread. Successes come last.
fn groups(stories: &[Story]) -> Vec<Vec<&Story>> {
    fn likeness(story: &Story) -> impl PartialEq {
        let last = story.threads.first().and_then(|thread| thread.last_calls.last());
        (program(&story.command), story.fate, last.map(|call| (&call.api, call.in_flight, &call.location)))
    }
    let mut sorted: Vec<_> = stories.iter().collect();
    sorted.sort_by_key(|story| (story.fate == Fate::Exit(0), story.rank, story.pid));
    let mut groups: Vec<Vec<&Story>> = Vec::new();
    for story in sorted {
        match groups.iter_mut().find(|group| likeness(group[0]) == likeness(story)) {
            Some(group) => group.push(story),
            None => groups.push(vec![story]),
        }
    }
    groups
}

fn group_name(group: &[&Story]) -> String {
    if let [only] = group {
        return process_name(&only.command, (only.pid, only.rank), &only.host);
    }
    let processes: Vec<_> = group.iter().map(|story| (story.pid, story.rank)).collect();
    format!("{}, {}", escape(program(&group[0].command)), process_list(&processes))
}

fn program(command: &[String]) -> &str {
    command.first().map_or("a process", |path| file_name(path))
}

#[cfg(test)]
mod tests {
    use super::process_list;

    #[test]
    fn ranks_are_listed_as_spans() {
        assert_eq!(process_list(&[7, 2, 0, 1, 2].map(|rank| (1, Some(rank)))), "ranks 0-2, 7");
        assert_eq!(process_list(&[1, 2, 3, 4, 5, 6].map(|pid| (pid, None))), "pids 1, 2, 3, 4 and 2 more");
    }
}
