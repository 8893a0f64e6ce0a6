//! One call of the program, from its arguments to its status.

use umtrace_decode::{Decoder, Phase, When};
use umtrace_engine::op::{Allocator, Op};
use umtrace_engine::{Api, Call, Diagnosis, Failure, Origin, status};
use umtrace_host::read_checking_once;
use umtrace_intercept::{Frame, Hook, Kind, Layer, loader_epoch, status_name};
use umtrace_spool::Effect;

use crate::plan::{Plan, Special};
use crate::process::{Process, SESSION};
use crate::thread::Thread;
use crate::{coverage, fault_signal};

/// Is shown each operation of a driver call that is about to be made.
pub trait Observer: Fn(&Process, &Call, &Op) {}
impl<F: Fn(&Process, &Call, &Op)> Observer for F {}

/// What is known so far about the call that a thread is in.
pub struct Current {
    call: Call,
    return_address: usize,
    /// A driver call has supplied the operation, and with it the context.
    reached_driver: bool,
    diagnosis: Option<Box<Diagnosis>>,
    has_news: bool,
}

impl Default for Current {
    fn default() -> Self {
        let origin = Origin { api: &Api { name: "", runtime: None }, call: 0, stack: 0, thread: 0 };
        let call = Call { origin, context: None, on_default_device: false, turn: 0 };
        Self { call, return_address: 0, reached_driver: false, diagnosis: None, has_news: false }
    }
}

impl Thread {
    #[inline(never)]
    pub fn begin(&mut self, hook: &'static Hook, frame: &Frame) {
        let (process, plan) = (self.process, Plan::of(hook));
        // Its locked instruction would otherwise wait for the stores below.
        let number = process.next_call();
        process.journal.announce_function(plan.index);
        let (ip, sp, bp) = (frame.return_address(), frame.caller_sp(), frame.caller_bp());
        // SAFETY: these are the registers of the call in progress, and the cache is this thread's.
        let stack = unsafe {
            process.stacks.capture(&mut self.stacks, ip, sp, bp, loader_epoch(), &mut |new| process.announce(new))
        };
        let stack = process.with_python_frames(&mut self.python, stack);
        let origin = Origin { api: plan.api(hook), call: number, stack, thread: self.id };
        let current = &mut self.current;
        current.call = Call { origin, context: None, on_default_device: false, turn: 0 };
        (current.return_address, current.reached_driver) = (ip, false);
        if current.diagnosis.is_some() {
            std::hint::cold_path();
            current.diagnosis = None;
        }
        self.lane.begin(plan.index, number, self.id, stack, plan.arguments.iter().map(|&place| frame.at(place)));
    }

    /// A modelled driver function is about to be called, by the program or by its runtime.
    #[inline(always)]
    pub fn before_driver(&mut self, decoder: &Decoder, hook: &'static Hook, frame: &Frame, observe: impl Observer) {
        self.look_at_context();
        self.current.reached_driver |= !decoder.incidental;
        let Self { process, current: Current { call, has_news, .. }, decoding, .. } = self;
        let mut emit = inlined(
            #[inline(always)]
            |op: &Op| {
                if process.sieve.catches(op) {
                    check_before(process, call, has_news, op);
                }
                observe(process, call, op);
            },
        );
        // SAFETY: the decoder is this function's, and the frame is that of its call.
        unsafe { decoder.decode(hook.function, frame, Phase::Before, &SESSION, decoding, &mut emit) };
        // The real call may not come back.
        self.publish();
    }

    #[inline(always)]
    pub fn after_driver(&mut self, decoder: &Decoder, hook: &'static Hook, frame: &Frame, status: i32) {
        if !decoder.early {
            self.look_at_context();
        }
        self.current.reached_driver |= !decoder.incidental;
        if status == 0 {
            self.decode_success(decoder, hook, frame);
        } else if status != status::NOT_READY && (self.current.call.origin.api.runtime.is_none() || !decoder.incidental)
        {
            self.decode_failure(decoder, hook, frame, status);
        }
    }

    #[inline(never)]
    pub fn end(&mut self, hook: &'static Hook, frame: &Frame, status: i32) {
        let plan = Plan::of(hook);
        // The driver's half has done all that most calls need.
        if !((status == 0) & self.current.reached_driver & plan.ends_in_driver) {
            std::hint::cold_path();
            self.conclude(hook, frame, status);
        }
        self.lane.finish(status, self.current.call.context.map(|context| context.device));
        self.process.journal.pass_on_complaint();
        self.publish();
    }

    #[inline(never)]
    fn conclude(&mut self, hook: &'static Hook, frame: &Frame, status: i32) {
        let plan = Plan::of(hook);
        if !self.current.reached_driver {
            self.look_at_context();
        }
        if status != 0 {
            return self.fail(hook, frame, plan, status);
        }
        if let Some(decoder) = &plan.decoder {
            if decoder.when == When::Outermost || (decoder.when == When::Alone && !self.current.reached_driver) {
                self.decode_success(decoder, hook, frame);
            }
        } else if plan.special == Some(Special::RevealsRuntime) {
            coverage::runtime_revealed(self.process, frame.return_address());
        }
        // SAFETY: the program has just given CUDA this address to write to.
        self.lane.outputs(plan.outputs.iter().map(|&(place, kind)| unsafe { read_output(frame.at(place), kind) }));
    }

    #[cold]
    fn fail(&mut self, hook: &'static Hook, frame: &Frame, plan: &Plan, status: i32) {
        let process = self.process;
        process.journal.announce_status(hook.function.layer, status);
        if status == status::NOT_READY {
            return;
        }
        if let Some(decoder) = plan.decoder.filter(|decoder| decoder.when != When::Always)
            && self.current.diagnosis.is_none()
        {
            self.decode_failure(&decoder, hook, frame, status);
        }
        let (call, failure) = (self.current.call, self.failure(status, hook.function.layer));
        if let Some((free, total)) = failure.memory {
            self.lane.effect(Effect::DeviceMemory { free, total });
        }
        if status::fault(status).is_some() {
            crate::watch::explain_fault(process);
        }
        let mut diagnosis = self.current.diagnosis.take().unwrap_or_default();
        process.consult(&call, &mut self.current.has_news, |engine| match plan.special {
            Some(Special::FetchesLastError { clears }) => engine.fetched_last_error(&call, &failure, clears),
            _ => engine.failed(&call, &failure, &mut diagnosis),
        });
    }

    #[inline(never)]
    fn look_at_context(&mut self) {
        let call = &mut self.current.call;
        call.context = SESSION.context(&mut self.decoding);
        let on_first_device = call.context.is_some_and(|context| context.device == 0);
        call.on_default_device = on_first_device & !self.selected_device & call.origin.api.runtime.is_some();
    }

    pub fn call(&self) -> Call {
        self.current.call
    }

    #[inline(always)]
    pub fn set_turn(&mut self, turn: u32) {
        self.current.call.turn = turn;
    }

    /// `from` is the layer that gave the status; it is named as the program will see it.
    #[cold]
    fn failure(&mut self, code: i32, from: Layer) -> Failure {
        let Current { call, return_address, .. } = self.current;
        let layer = if call.origin.api.runtime.is_some() { Layer::Runtime } else { Layer::Driver };
        let name = status_name(layer, code.cast_unsigned()).or(status_name(from, code.cast_unsigned()));
        Failure {
            code,
            name: name.map_or_else(|| format!("status {code}"), str::to_owned),
            // What a stripped runtime does with a status says nothing about the program.
            read: coverage::hides_runtime(return_address) || self.process.stacks.status_is_read(call.origin.stack),
            log: (from == Layer::Driver && !status::is_answer(code))
                .then(|| SESSION.driver_log(&mut self.decoding))
                .flatten(),
            memory: (code == status::OUT_OF_MEMORY).then(|| SESSION.memory_info()).flatten(),
        }
    }

    #[inline(always)]
    fn decode_success(&mut self, decoder: &Decoder, hook: &'static Hook, frame: &Frame) {
        let Self { process, current, lane, announced_kernels, selected_device, decoding, .. } = self;
        let mut emit = inlined(
            #[inline(always)]
            |op: &Op| {
                let Current { call, has_news, return_address, .. } = current;
                process.journal.add_effects(lane, announced_kernels, op, true);
                match op {
                    Op::SelectDevice(_) => *selected_device = true,
                    Op::QueryConcurrentManaged if coverage::is_runtimes_own_query(*return_address) => {}
                    _ => process.consult(
                        call,
                        has_news,
                        #[inline(always)]
                        |engine| engine.succeeded(call, op),
                    ),
                }
                if let Op::Allocate { allocator: Allocator::Managed { .. }, .. } = op {
                    fault_signal::install_if_needed(call);
                }
            },
        );
        // SAFETY: the decoder is this function's, and the frame is that of its call.
        unsafe { decoder.decode(hook.function, frame, Phase::Succeeded, &SESSION, decoding, &mut emit) };
    }

    #[cold]
    #[inline(never)]
    fn decode_failure(&mut self, decoder: &Decoder, hook: &'static Hook, frame: &Frame, status: i32) {
        let failure = self.failure(status, hook.function.layer);
        let Self { process, current, lane, announced_kernels, decoding, .. } = self;
        let mut emit = |op: &Op| {
            if status != status::NO_CONTEXT {
                process.journal.add_effects(lane, announced_kernels, op, false);
            }
            diagnose(process, current, op, &failure);
        };
        // SAFETY: the decoder is this function's, and the frame is that of its call.
        unsafe { decoder.decode(hook.function, frame, Phase::Failed, &SESSION, decoding, &mut emit) };
    }

    #[inline(always)]
    fn publish(&mut self) {
        if self.current.has_news {
            std::hint::cold_path();
            self.current.has_news = false;
            self.process.publish();
        }
    }
}

/// Only a closure that is an argument can have an attribute.
#[inline(always)]
fn inlined<F: FnMut(&Op)>(closure: F) -> F {
    closure
}

#[inline(never)]
fn check_before(process: &Process, call: &Call, has_news: &mut bool, op: &Op) {
    process.consult(
        call,
        has_news,
        #[inline(always)]
        |engine| engine.before(call, op),
    );
}

/// Of a batch's operations and a runtime's attempts, keeps the one that explains the failure, or else the last.
#[cold]
fn diagnose(process: &Process, current: &mut Current, op: &Op, failure: &Failure) {
    let call = &current.call;
    let diagnosis = process.consult(call, &mut current.has_news, |engine| engine.diagnose(call, op, failure));
    if current.diagnosis.as_ref().is_none_or(|known| !known.explains()) {
        current.diagnosis = Some(Box::new(diagnosis));
    }
}

/// A call can succeed without touching an output, as an empty `cudaMallocPitch` does, so the address may be anything.
///
/// # Safety
/// As for [`read_checking_once`].
#[inline]
unsafe fn read_output(address: u64, kind: Kind) -> u64 {
    let mut bytes = [0; 8];
    // SAFETY: the caller's promise.
    unsafe {
        match kind {
            _ if address == 0 => false,
            Kind::I32 | Kind::U32 | Kind::Float => read_checking_once(address as usize, &mut bytes[..4]),
            _ => read_checking_once(address as usize, &mut bytes),
        }
    };
    u64::from_le_bytes(bytes)
}
