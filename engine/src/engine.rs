//! The entry points: each call's operations go through the rules, then into the model.

pub mod watch;

use std::sync::Arc;

use crate::check::Check;
use crate::errors::Errors;
use crate::ledger::Ledger;
use crate::model::memory::{Allocation, Slot};
use crate::model::{Model, Race};
use crate::op::{Context, DeviceFacts, Kernel, Launch, Op, Releaser, Residence, Stream, Transfer};
use crate::rules::{
    self, api_error, capture_violation, fork_after_init, kernel_fault, leak, managed_concurrent_access,
};
use crate::rules::{invalid_pointer, size_wrap, stream_race, use_after_free};
use crate::uses::{Pointer, Pointers};
use crate::{Asking, Call, Failure, Finding, Origin, Rule, Sieve, Update, status};

/// Why an operation failed. It counts only if the program's own call fails too: a runtime may retry.
#[derive(Default)]
pub struct Diagnosis {
    findings: Vec<Finding>,
    kernel: Option<&'static Kernel>,
    stream: Option<Stream>,
    ends_capture: bool,
}

impl Diagnosis {
    /// Whether a rule found more than the status says.
    pub fn explains(&self) -> bool {
        self.findings.iter().any(|finding| finding.rule != Rule::ApiError)
    }
}

#[derive(Default)]
pub struct Engine {
    model: Model,
    errors: Errors,
    ledger: Ledger,
    /// What was still allocated when a runtime let go of its context, as it does at exit.
    abandoned: Vec<Allocation>,
}

impl Engine {
    pub fn new(portable_managed: bool, forked_after_init: bool) -> Self {
        let mut engine = Self::default();
        engine.model.devices.portable_managed = portable_managed;
        engine.model.forked_after_init = forked_after_init;
        engine
    }

    pub fn set_devices(&mut self, facts: Vec<DeviceFacts>) {
        self.model.devices.facts = facts;
    }

    pub fn answer_residence(&mut self, call: &Call, address: u64, residence: Residence) {
        self.model.learn_residence(address, residence, call.origin.call);
    }

    pub fn answer_in_library(&mut self, stack: u32, in_library: bool) {
        self.model.outside.in_library.insert(stack, in_library);
    }

    #[inline]
    pub fn has_updates(&self) -> bool {
        !self.ledger.updates.is_empty()
    }

    pub fn take_updates(&mut self) -> Vec<Update> {
        std::mem::take(&mut self.ledger.updates)
    }

    pub fn sieve(&self) -> Arc<Sieve> {
        Arc::clone(&self.model.streams.sieve)
    }

    /// Before the real call, which may crash or let another thread reuse an address.
    #[inline(always)]
    pub fn before(&mut self, call: &Call, op: &Op) -> Asking<()> {
        self.check(
            call,
            #[inline(always)]
            |check| rules::before(check, op),
        )?;
        match *op {
            Op::Transfer(_) => {}
            Op::Release { address, releaser } => self.release(call, address, releaser),
            Op::DestroyContext(context) => {
                self.errors.reset(context.device);
                self.model.destroy(call, op);
            }
            _ => self.model.destroy(call, op),
        }
        Ok(())
    }

    #[inline(always)]
    pub fn succeeded(&mut self, call: &Call, op: &Op) -> Asking<()> {
        match *op {
            Op::Transfer(ref transfer) => self.transfer(call, transfer)?,
            Op::Launch(ref launch) => self.launch(call, launch)?,
            Op::RecordEvent { event, stream } => self.model.record_event(call, event, stream),
            Op::LaunchGraph { executable, stream } => self.replay(call, executable, stream)?,
            Op::Release { address, releaser } => self.model.finish_release(call, address, releaser, true),
            Op::DestroyContext(context) => self.abandon(call, context),
            _ => self.model.apply(call, op),
        }
        Ok(())
    }

    #[inline(always)]
    fn check(&mut self, call: &Call, rules: impl FnOnce(&mut Check)) -> Asking<()> {
        let mut check = Check::new(&self.model, call, None);
        rules(&mut check);
        if check.findings.is_empty() && check.questions.is_empty() {
            return Ok(());
        }
        std::hint::cold_path();
        check.finish()?.into_iter().for_each(|finding| _ = self.ledger.raise(finding));
        Ok(())
    }

    #[inline(always)]
    fn raise_races(&mut self, races: Vec<Race>) {
        if !races.is_empty() {
            std::hint::cold_path();
            races.into_iter().for_each(|race| _ = self.ledger.raise(stream_race::finding(race)));
        }
    }

    #[inline(never)]
    fn transfer(&mut self, call: &Call, transfer: &Transfer) -> Asking<()> {
        let sides = transfer.touches(&self.model.memory);
        self.check(call, |check| rules::transfer(check, transfer, &sides))?;
        size_wrap::follow_progress(&mut self.model.memory, &mut self.ledger, call, transfer, &sides);
        // An empty transfer is never queued, and waits for nothing.
        if transfer.shape.width != 0 {
            let races = self.model.transfer(call, transfer, &sides);
            self.raise_races(races);
        }
        Ok(())
    }

    /// Most of a framework's kernels keep their pointers in structs, and leave the rules nothing to look at.
    #[inline(always)]
    fn launch(&mut self, call: &Call, launch: &Launch) -> Asking<()> {
        if launch.kernel.has_typed_pointers() {
            return self.launch_with_pointers(call, launch);
        }
        self.queue_launch(call, launch, &[]);
        Ok(())
    }

    #[inline(never)]
    fn launch_with_pointers(&mut self, call: &Call, launch: &Launch) -> Asking<()> {
        let mut pointers = Pointers::new();
        launch.kernel.pointers(launch.arguments, &self.model.memory, &mut pointers);
        for pointer in &pointers {
            pointer.slot.inspect(|&slot| self.model.histories.fetch_ahead(&self.model.memory[slot], pointer.writable));
        }
        self.check(
            call,
            #[inline(always)]
            |check| rules::launch(check, launch, &pointers),
        )?;
        self.queue_launch(call, launch, &pointers);
        Ok(())
    }

    #[inline(always)]
    fn queue_launch(&mut self, call: &Call, launch: &Launch, pointers: &[Pointer]) {
        self.errors.launched(call, launch.kernel);
        let races = self.model.launch(call, launch, pointers);
        self.raise_races(races);
    }

    #[inline(never)]
    fn replay(&mut self, call: &Call, executable: u64, stream: Stream) -> Asking<()> {
        self.check(call, |check| use_after_free::replay(check, executable))?;
        let races = self.model.replay(call, executable, stream);
        self.raise_races(races);
        Ok(())
    }

    /// Only the last release of a primary context has left anything to do, and it does not excuse a leak.
    #[cold]
    fn abandon(&mut self, call: &Call, context: Context) {
        let left = self.model.memory.live().filter(|allocation| allocation.dies_with(context.handle));
        self.abandoned.extend(left.cloned());
        self.model.destroy(call, &Op::DestroyContext(context));
    }

    #[inline(never)]
    fn release(&mut self, call: &Call, address: u64, releaser: Releaser) {
        if let Releaser::Unmap { bytes } = releaser {
            self.model.mappings(address, bytes).into_iter().for_each(|slot| self.free(call, slot, releaser));
        } else if let Some(slot) = self.model.released_by(address, releaser) {
            self.free(call, slot, releaser);
        }
    }

    fn free(&mut self, call: &Call, slot: Slot, releaser: Releaser) {
        if let Releaser::FreeAsync(stream) = releaser {
            let races = self.model.free_on_stream(call, slot, stream);
            self.raise_races(races);
        }
        for progress in self.model.memory[slot].usage.progress.iter_mut().flat_map(|all| all.iter_mut()) {
            progress.short.take().into_iter().for_each(|suspicion| self.ledger.settle(suspicion, 1, true));
        }
        self.model.free(call, slot, false);
    }

    /// An operation failed.
    pub fn diagnose(&mut self, call: &Call, op: &Op, failure: &Failure) -> Asking<Diagnosis> {
        let mut check = Check::new(&self.model, call, Some(failure));
        if !status::is_answer(failure.code)
            && status::fault(failure.code).is_none()
            && !status::breaks_capture(failure.code)
        {
            rules::refusal(&mut check, op);
            if check.findings.is_empty() {
                api_error::check(&mut check, op);
            }
        }
        let findings = check.finish()?;
        match *op {
            Op::Release { address, releaser } => self.model.finish_release(call, address, releaser, false),
            Op::GrantPeer { .. } if failure.code == status::PEER_ALREADY_ENABLED => self.model.apply(call, op),
            _ => {}
        }
        let keeps_capturing = matches!(failure.code, status::CAPTURE_UNMATCHED | status::CAPTURE_WRONG_THREAD);
        Ok(Diagnosis {
            findings,
            kernel: if let Op::Launch(launch) = op { Some(launch.kernel) } else { None },
            stream: op.stream(),
            ends_capture: matches!(op, Op::EndCapture { .. }) && !keeps_capturing,
        })
    }

    /// The program's call failed. `diagnosis` is emptied unless questions come back.
    pub fn failed(&mut self, call: &Call, failure: &Failure, diagnosis: &mut Diagnosis) -> Asking<()> {
        if status::fault(failure.code).is_some() {
            self.fault(call, failure)?;
            self.errors.failed(&mut self.ledger, call, failure, None);
            return Ok(());
        }
        let Diagnosis { mut findings, kernel, stream, ends_capture } = std::mem::take(diagnosis);
        let capturing = stream
            .and_then(|stream| self.model.streams.get(stream, call)?.capturing)
            .map(|capturing| capturing.capture);
        let accounted_for = status::is_answer(failure.code)
            || capture_violation::check(&mut self.model.graphs, &mut self.ledger, call, failure, capturing);
        if let Some(stream) = stream.filter(|_| ends_capture) {
            self.model.end_capture(call, stream);
        }
        if findings.is_empty() && !accounted_for {
            let mut check = Check::new(&self.model, call, Some(failure));
            let explained = fork_after_init::check(&mut check) || invalid_pointer::not_a_symbol(&mut check);
            findings = if explained { check.findings } else { vec![api_error::plain(call, failure)] };
        }
        let mut refusal = None;
        for mut finding in findings {
            if finding.rule == Rule::ApiError {
                // The runtime may have translated the driver's status.
                finding.message = api_error::plain(call, failure).message;
            } else if finding.place.call == call.origin.call {
                finding.returned = Some(failure.name.clone());
            }
            let (rule, id) = (finding.rule, self.ledger.raise(finding));
            refusal = refusal.or((rule == Rule::BadLaunch).then_some(id));
        }
        self.errors.failed(&mut self.ledger, call, failure, kernel.map(|kernel| (kernel, refusal)));
        Ok(())
    }

    /// `cudaGetLastError` (which `clears`) or `cudaPeekAtLastError` returned a failure.
    pub fn fetched_last_error(&mut self, call: &Call, failure: &Failure, clears: bool) -> Asking<()> {
        if status::fault(failure.code).is_some() {
            self.fault(call, failure)?;
        }
        self.errors.fetched(&mut self.ledger, call, failure, clears);
        Ok(())
    }

    fn fault(&mut self, call: &Call, failure: &Failure) -> Asking<()> {
        let mut check = Check::new(&self.model, call, Some(failure));
        if !self.errors.has_faulted(call) {
            kernel_fault::check(&mut check);
        }
        let mut findings = check.finish()?.into_iter();
        let fault = findings.next().map(|fault| Finding { returned: Some(failure.name.clone()), ..fault });
        self.errors.faulted(&mut self.ledger, call, failure, fault);
        for evidence in findings {
            // The warning raised at the launch is the same occurrence.
            let id = self.ledger.file(evidence);
            self.ledger.repeat(id, u64::from(self.ledger.count(id) == 0));
        }
        Ok(())
    }

    /// Whether a crash at this address could be `managed-concurrent-access`. Safe in a signal handler.
    pub fn guards(&self, address: u64) -> bool {
        managed_concurrent_access::guarded(&self.model, address).is_some()
    }

    pub fn host_faulted(&mut self, access: Origin, address: u64) {
        if let Some(finding) = managed_concurrent_access::explain(&self.model, access, address) {
            self.ledger.raise(finding);
        }
    }

    pub fn end_thread(&mut self, thread: u32) {
        self.errors.end_thread(&mut self.ledger, Some(thread));
        self.model.streams.end_thread(&mut self.model.order, thread);
    }

    /// One call for each stack that still holds memory.
    pub fn holders(&self) -> Vec<Origin> {
        leak::holdings(self.model.memory.live().chain(&self.abandoned), |stack| stack)
            .iter()
            .map(|holding| holding.first.origin)
            .collect()
    }

    pub fn end_process(&mut self) {
        self.errors.end_thread(&mut self.ledger, None);
        self.ledger.settle_all();
    }

    /// `place` maps the stacks of `holders` that share a source line to one of them.
    pub fn find_leaks(&mut self, place: impl Fn(u32) -> u32) {
        leak::at_exit(self.model.memory.live().chain(&self.abandoned), &mut self.ledger, place);
    }
}
