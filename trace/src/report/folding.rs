//! Repeats from one place are one finding, whichever thread or process they came from.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use umtrace_engine::Rule;

use crate::schema::{Finding, Hex, Record};

#[derive(Debug, Default)]
pub struct Folded {
    /// In order of first appearance.
    findings: Vec<(Key, Finding)>,
    positions: HashMap<Key, usize>,
}

impl Folded {
    pub fn add(&mut self, finding: &Finding, stacks: &Stacks) {
        let location = &finding.location;
        let place = match (&location.file, location.line) {
            (Some(file), Some(line)) => Place::Line(file.clone(), line),
            _ => {
                Place::Frames(stacks.frames(finding.stack).unwrap_or(vec![(location.module.clone(), location.offset)]))
            }
        };
        let key = Key { rule: finding.rule, kernel: finding.kernel.clone(), place, suppressed: finding.suppressed };
        self.insert(key, finding.clone());
    }

    pub fn merge(&mut self, other: Self) {
        other.findings.into_iter().for_each(|(key, finding)| self.insert(key, finding));
    }

    pub fn iter(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().map(|(_, finding)| finding)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Finding> {
        self.findings.iter_mut().map(|(_, finding)| finding)
    }

    fn insert(&mut self, key: Key, finding: Finding) {
        match self.positions.entry(key.clone()) {
            Entry::Vacant(slot) => {
                slot.insert(self.findings.len());
                self.findings.push((key, finding));
            }
            Entry::Occupied(slot) => {
                let kept = &mut self.findings[*slot.get()].1;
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
    Line(String, u32),
    /// Without a line, the innermost frame may be a wrapper that every call goes through.
    Frames(Vec<ReturnAddress>),
}

/// A module's path and an offset, which are the same in every process.
type ReturnAddress = (Option<String>, Option<Hex>);

/// What the ids of one process stand for.
#[derive(Debug, Default)]
pub struct Stacks {
    modules: HashMap<u32, String>,
    frames: HashMap<u32, (Option<u32>, Hex)>,
    stacks: HashMap<u32, Vec<u32>>,
}

impl Stacks {
    pub fn add(&mut self, record: &Record) {
        match record {
            Record::Module(module) => _ = self.modules.insert(module.id, module.path.clone()),
            Record::Frame(frame) => _ = self.frames.insert(frame.id, (frame.module, frame.offset)),
            Record::Stack(stack) => _ = self.stacks.insert(stack.id, stack.frames.clone()),
            _ => {}
        }
    }

    fn frames(&self, stack: u32) -> Option<Vec<ReturnAddress>> {
        let frames = self.stacks.get(&stack)?.iter().filter_map(|id| self.frames.get(id));
        // Generated code lies at another address in each process.
        let in_modules = frames.filter_map(|&(module, offset)| Some((self.modules.get(&module?)?, offset)));
        Some(in_modules.map(|(path, offset)| (Some(path.clone()), Some(offset))).collect())
    }
}
