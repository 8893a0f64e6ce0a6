//! Follows each failure until the program reads it or no longer can.

use rustc_hash::FxHashMap;

use crate::ledger::{FindingId, Ledger};
use crate::op::Kernel;
use crate::rules::{kernel_fault, stale_error, unchecked_error, unchecked_kernel_error};
use crate::{Call, Failure, Finding, Origin, Severity, status};

/// The findings that stand if nothing reads a failure.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Unread {
    finding: FindingId,
    /// A `bad-launch`, which is then certain to be a bug.
    refusal: Option<FindingId>,
}

/// A runtime's last error on one thread.
struct LastError {
    origin: Origin,
    kernel: Option<&'static Kernel>,
    code: i32,
    /// With how often each happened. A failure that is overwritten by the same status can still be read.
    unread: Vec<(Unread, u64)>,
    good_launch: Option<(Origin, &'static Kernel)>,
}

impl LastError {
    fn settle(&mut self, ledger: &mut Ledger, lost: bool) {
        for (unread, times) in self.unread.drain(..) {
            if let Some(refusal) = unread.refusal.filter(|_| lost) {
                ledger.revise(refusal, |finding| finding.severity = Severity::Error);
            }
            ledger.settle(unread.finding, times, lost);
        }
    }
}

struct Fault {
    device: Option<u32>,
    finding: FindingId,
    unread: Option<FindingId>,
}

#[derive(Default)]
pub struct Errors {
    /// By thread and runtime.
    last: FxHashMap<(u32, u32), LastError>,
    faults: Vec<Fault>,
}

fn key(call: &Call) -> Option<(u32, u32)> {
    Some((call.origin.thread, call.origin.api.runtime?))
}

impl Errors {
    #[inline]
    pub fn launched(&mut self, call: &Call, kernel: &'static Kernel) {
        if self.last.is_empty() {
            return;
        }
        std::hint::cold_path();
        if let Some(last) = key(call).and_then(|key| self.last.get_mut(&key)) {
            last.good_launch = Some((call.origin, kernel));
        }
    }

    /// `launch` is the refused kernel, with its `bad-launch` finding.
    pub fn failed(
        &mut self,
        ledger: &mut Ledger,
        call: &Call,
        failure: &Failure,
        launch: Option<(&'static Kernel, Option<FindingId>)>,
    ) {
        if failure.code == status::NOT_READY {
            return;
        }
        let matters = !failure.read && !status::is_answer(failure.code) && status::fault(failure.code).is_none();
        let unread = matters.then(|| {
            ledger.suspect(match launch {
                Some((kernel, _)) => unchecked_kernel_error::refused(call, kernel, failure),
                None => unchecked_error::unread(call, failure),
            })
        });
        let (kernel, refusal) = launch.unzip();
        let mut error =
            LastError { origin: call.origin, kernel, code: failure.code, unread: Vec::new(), good_launch: None };
        if let Some(mut earlier) = key(call).and_then(|key| self.last.remove(&key)) {
            if earlier.code == failure.code {
                error.unread = earlier.unread;
            } else {
                earlier.settle(ledger, true);
            }
        }
        if let Some(unread) = unread.map(|finding| Unread { finding, refusal: refusal.flatten() }) {
            match error.unread.iter_mut().find(|(known, _)| *known == unread) {
                Some((_, times)) => *times += 1,
                None => error.unread.push((unread, 1)),
            }
        }
        match key(call) {
            Some(key) => _ = self.last.insert(key, error),
            // The driver keeps no last error.
            None => error.settle(ledger, true),
        }
    }

    /// `cudaGetLastError` or `cudaPeekAtLastError` returned the failure.
    pub fn fetched(&mut self, ledger: &mut Ledger, call: &Call, failure: &Failure, clears: bool) {
        let Some(key) = key(call) else { return };
        if let Some(last) = self.last.get_mut(&key).filter(|last| failure.read && last.code == failure.code) {
            last.settle(ledger, false);
            if let Some((launch, kernel)) = last.good_launch.filter(|_| status::fault(failure.code).is_none()) {
                ledger.raise(stale_error::blamed(call, failure, (last.origin, last.kernel), (launch, kernel)));
            }
        }
        if clears && let Some(mut last) = self.last.remove(&key) {
            last.settle(ledger, true);
        }
    }

    /// Whether the call's device is known to be dead. A call without a context may concern any.
    pub fn has_faulted(&self, call: &Call) -> bool {
        self.fault_index(call).is_some()
    }

    fn fault_index(&self, call: &Call) -> Option<usize> {
        self.faults.iter().position(|fault| call.device().is_none_or(|device| fault.device == Some(device)))
    }

    /// A call returned a kernel's error. `finding` is given the first time.
    pub fn faulted(&mut self, ledger: &mut Ledger, call: &Call, failure: &Failure, finding: Option<Finding>) {
        match (self.fault_index(call), finding) {
            (Some(index), _) => {
                let fault = &mut self.faults[index];
                ledger.revise(fault.finding, |finding| kernel_fault::add_innocent(finding, call));
                ledger.repeat(fault.finding, 1);
                fault.unread.take_if(|_| failure.read).into_iter().for_each(|unread| ledger.settle(unread, 1, false));
            }
            (None, Some(finding)) => {
                let unread = (!failure.read).then(|| unchecked_kernel_error::faulted(&finding, call, failure));
                let finding = ledger.raise(finding);
                self.faults.push(Fault {
                    device: call.device(),
                    finding,
                    unread: unread.map(|unread| ledger.suspect(unread)),
                });
            }
            (None, None) => {}
        }
    }

    /// A reset revives the device.
    pub fn reset(&mut self, device: u32) {
        self.faults.retain(|fault| fault.device != Some(device));
    }

    /// `None` for every thread.
    pub fn end_thread(&mut self, ledger: &mut Ledger, ended: Option<u32>) {
        let mut lost: Vec<_> =
            self.last.extract_if(|(thread, _), _| ended.is_none_or(|ended| ended == *thread)).collect();
        lost.sort_by_key(|(_, last)| last.origin.call);
        lost.into_iter().for_each(|(_, mut last)| last.settle(ledger, true));
    }
}
