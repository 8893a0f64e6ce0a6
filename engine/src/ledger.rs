//! Folds repeats into one finding, and holds those that a later call may still clear.

use rustc_hash::FxHashMap;

use crate::{Finding, Rule, Update};

pub type FindingId = u32;

struct Entry {
    finding: Finding,
    count: u64,
    suspected: u64,
    /// One call is one occurrence, however often the rules look at it.
    last_call: Option<u64>,
}

#[derive(Default)]
pub struct Ledger {
    entries: Vec<Entry>,
    by_place: FxHashMap<(Rule, u32, Option<String>), FindingId>,
    pub updates: Vec<Update>,
}

impl Ledger {
    pub fn raise(&mut self, finding: Finding) -> FindingId {
        let call = finding.place.call;
        let id = self.file(finding);
        let entry = &mut self.entries[id as usize];
        if entry.last_call.is_none_or(|last| last != call) {
            entry.last_call = Some(call);
            self.repeat(id, 1);
        }
        id
    }

    /// Each suspicion must be settled once.
    pub fn suspect(&mut self, finding: Finding) -> FindingId {
        let id = self.file(finding);
        self.tally(id, |entry| entry.suspected += 1);
        id
    }

    pub fn settle(&mut self, id: FindingId, times: u64, stands: bool) {
        self.tally(id, |entry| {
            let settled = times.min(entry.suspected);
            entry.suspected -= settled;
            entry.count += if stands { settled } else { 0 };
        });
    }

    /// Nothing can clear a suspicion any more.
    pub fn settle_all(&mut self) {
        for id in 0..self.entries.len() as FindingId {
            if self.entries[id as usize].suspected > 0 {
                self.tally(id, |entry| entry.count += std::mem::take(&mut entry.suspected));
            }
        }
    }

    pub fn repeat(&mut self, id: FindingId, times: u64) {
        self.tally(id, |entry| entry.count += times);
    }

    pub fn revise(&mut self, id: FindingId, change: impl FnOnce(&mut Finding)) {
        let finding = &mut self.entries[id as usize].finding;
        let before = finding.clone();
        change(finding);
        if *finding != before {
            self.updates.push(Update::Text { id, finding: Box::new(finding.clone()) });
        }
    }

    /// The first occurrence speaks for the rest, unless a later one is more severe.
    pub fn file(&mut self, finding: Finding) -> FindingId {
        let next = self.entries.len() as FindingId;
        let id = *self.by_place.entry((finding.rule, finding.place.stack, finding.kernel.clone())).or_insert(next);
        if id == next {
            self.updates.push(Update::Text { id, finding: Box::new(finding.clone()) });
            self.entries.push(Entry { finding, count: 0, suspected: 0, last_call: None });
        } else if finding.severity > self.entries[id as usize].finding.severity {
            self.revise(id, |known| *known = finding);
        }
        id
    }

    pub fn count(&self, id: FindingId) -> u64 {
        self.entries[id as usize].count
    }

    fn tally(&mut self, id: FindingId, change: impl FnOnce(&mut Entry)) {
        let entry = &mut self.entries[id as usize];
        change(entry);
        self.updates.push(Update::Tally { id, count: entry.count, suspected: entry.suspected });
    }
}
