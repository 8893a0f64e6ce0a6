//! Repeats from one place are one finding, whichever thread or process they came from.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use umtrace_engine::Rule;

use super::Identity;
use super::story::Process;
use crate::catalog::ReturnAddress;
use crate::schema::Finding;

#[derive(Debug, Default)]
pub struct Folded {
    /// In order of first appearance.
    findings: Vec<(Key, Finding, Vec<Identity>)>,
    positions: HashMap<Key, usize>,
}

impl Folded {
    pub fn add(&mut self, finding: &Finding, process: &Process) {
        let location = &finding.location;
        let place = match (&location.file, location.line) {
            (Some(file), Some(line)) => {
                let native = location.native_line().and_then(|native| native.file.clone().zip(native.line));
                Place::Line(file.clone(), line, native)
            }
            _ => Place::Frames(
                process
                    .catalog
                    .return_addresses(finding.stack)
                    .unwrap_or(vec![(location.module.clone(), location.offset)]),
            ),
        };
        let key = Key { rule: finding.rule, kernel: finding.kernel.clone(), place, suppressed: finding.suppressed };
        self.insert(key, finding.clone(), vec![(process.header.pid, process.header.rank)]);
    }

    pub fn merge(&mut self, other: Self) {
        other.findings.into_iter().for_each(|(key, finding, processes)| self.insert(key, finding, processes));
    }

    /// Each with the processes that had it.
    pub fn iter(&self) -> impl Iterator<Item = (&Finding, &[Identity])> {
        self.findings.iter().map(|(_, finding, processes)| (finding, &processes[..]))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Finding> {
        self.findings.iter_mut().map(|(_, finding, _)| finding)
    }

    fn insert(&mut self, key: Key, finding: Finding, processes: Vec<Identity>) {
        match self.positions.entry(key.clone()) {
            Entry::Vacant(slot) => {
                slot.insert(self.findings.len());
                self.findings.push((key, finding, processes));
            }
            Entry::Occupied(slot) => {
                let (_, kept, known) = &mut self.findings[*slot.get()];
                known.extend(processes);
                known.dedup();
                let count = kept.count.saturating_add(finding.count);
                if (finding.severity, finding.printed) > (kept.severity, kept.printed) {
                    *kept = finding;
                }
                kept.count = count;
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Key {
    rule: Rule,
    kernel: Option<String>,
    place: Place,
    /// A suppression by caller may hide only some of the findings at one line.
    suppressed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Place {
    /// With the line of compiled code that a line of Python led to.
    Line(String, u32, Option<(String, u32)>),
    /// Without a line, the innermost frame may be a wrapper that every call goes through.
    Frames(Vec<ReturnAddress>),
}
