//! Puts calls into the terms of the spool, and names each thing there before its first use.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use arrayvec::ArrayVec;
use umtrace_alarms::Alarm;
use umtrace_engine::op::{Action, Allocator, Kernel, Launch, Op, Shape, Side};
use umtrace_intercept::{Function, Kind, Layer, functions, status_name};
use umtrace_spool::{Api, Effect, Entry, Lane, Param, Spool, ValueKind, this_process};
use umtrace_trace::schema::{self, MemoryKind};
use umtrace_trace::settings::Settings;

use crate::aside::say;
use crate::lock;
use crate::plan::{GETTERS, public_name};
use crate::switch::alarm;

/// A launch's record keeps this many of its pointers.
const POINTERS_KEPT: usize = 16;
const COPY_KINDS: [&str; 5] = [
    "cudaMemcpyHostToHost",
    "cudaMemcpyHostToDevice",
    "cudaMemcpyDeviceToHost",
    "cudaMemcpyDeviceToDevice",
    "cudaMemcpyDefault",
];

pub struct Journal {
    pub spool: Spool,
    /// By function index.
    functions: Box<[AtomicBool]>,
    statuses: Mutex<HashSet<(Layer, i32)>>,
    kernels: Mutex<HashSet<u32>>,
}

impl Journal {
    pub fn open(settings: &Settings) -> Self {
        let create = |folder: std::path::PathBuf| {
            let spool = Spool::create(&folder, this_process(settings.run.clone()), settings.keep_last);
            spool.map_err(|error| format!("cannot write a trace to {}: {error}", folder.display()))
        };
        let spool = settings.trace_folder().and_then(create).unwrap_or_else(|reason| {
            say(&format!("{reason}; calls are checked but not saved"));
            alarm::raise(Alarm::UnsavedProcess);
            Spool::unsaved()
        });
        spool.path().inspect(|_| alarm::count_trace());
        let functions = functions().iter().map(|_| AtomicBool::new(false)).collect();
        let journal = Self { spool, functions, statuses: Mutex::default(), kernels: Mutex::default() };
        if let Ok(policy) = serde_json::to_value(&settings.policy) {
            journal.write(&Entry::Policy(policy));
        }
        [Layer::Driver, Layer::Runtime].into_iter().for_each(|layer| journal.announce_status(layer, 0));
        for (slot, &name) in GETTERS.iter().enumerate() {
            journal.write(&Entry::Counter { slot, name: name.into() });
        }
        journal
    }

    /// Returns whether it was saved.
    pub fn write(&self, entry: &Entry) -> bool {
        self.spool.journal(entry)
    }

    #[inline]
    pub fn pass_on_complaint(&self) {
        if let Some(complaint) = self.spool.take_complaint() {
            std::hint::cold_path();
            say(&complaint);
        }
    }

    #[inline(always)]
    pub fn announce_function(&self, index: u16) {
        let announced = &self.functions[usize::from(index)];
        if !announced.load(Ordering::Acquire) {
            std::hint::cold_path();
            self.describe_function(&functions()[usize::from(index)]);
            announced.store(true, Ordering::Release);
        }
    }

    #[cold]
    #[inline(never)]
    fn describe_function(&self, function: &Function) {
        self.write(&Entry::Api(describe(function)));
    }

    pub fn announce_status(&self, layer: Layer, code: i32) {
        let mut announced = lock(&self.statuses);
        if announced.insert((layer, code))
            && let Some(name) = status_name(layer, code.cast_unsigned())
        {
            self.write(&Entry::StatusName { layer: schema_layer(layer), code, name: name.into() });
        }
    }

    #[cold]
    fn announce_kernel(&self, known: &mut Vec<bool>, kernel: &Kernel) {
        let mut announced = lock(&self.kernels);
        if announced.insert(kernel.id) {
            self.write(&Entry::Kernel(schema::Kernel { id: kernel.id, name: kernel.name.clone() }));
        }
        known.resize(known.len().max(kernel.id as usize + 1), false);
        known[kernel.id as usize] = true;
    }

    /// Adds what the operation did, or tried to do, to the record of the call in flight.
    #[inline(always)]
    pub fn add_effects(&self, lane: &mut Lane, known_kernels: &mut Vec<bool>, op: &Op, succeeded: bool) {
        if let Some(stream) = op.stream() {
            lane.effect(Effect::Stream(stream));
        }
        match *op {
            Op::Transfer(ref transfer) => {
                let source = if let Action::Copy { source } = &transfer.action { address(source) } else { None };
                lane.effect(Effect::Transfer {
                    bytes: volume(transfer.shape),
                    target: address(&transfer.target),
                    source,
                });
            }
            Op::Launch(ref launch) => {
                if known_kernels.get(launch.kernel.id as usize) != Some(&true) {
                    std::hint::cold_path();
                    self.announce_kernel(known_kernels, launch.kernel);
                }
                let Launch { kernel, grid, block, shared_bytes: shared, .. } = *launch;
                let mut pointers = ArrayVec::<_, POINTERS_KEPT>::new();
                kernel.typed_pointers(launch.arguments).for_each(|(_, address)| _ = pointers.try_push(address));
                lane.effect(Effect::Launch { kernel: kernel.id, grid, block, shared, pointers: &pointers });
            }
            _ if !succeeded => {}
            Op::Allocate { address, bytes: bytes @ 1.., allocator } => {
                lane.effect(Effect::Allocated { address, bytes, kind: memory_kind(allocator) });
            }
            Op::CreateArray { handle, shape } => {
                lane.effect(Effect::Allocated { address: handle, bytes: volume(shape), kind: MemoryKind::Array });
            }
            Op::Release { address, .. } | Op::DestroyArray { handle: address } => {
                lane.effect(Effect::Freed { address })
            }
            Op::DestroyContext(context) => lane.effect(Effect::Reset { device: context.device }),
            _ => {}
        }
    }
}

#[inline]
fn volume(shape: Shape) -> u64 {
    shape.volume().try_into().unwrap_or(u64::MAX)
}

#[inline]
fn address(side: &Side) -> Option<u64> {
    match *side {
        Side::Linear { address, .. } | Side::Array { handle: address, .. } => Some(address),
        Side::Symbol { .. } => None,
    }
}

fn memory_kind(allocator: Allocator) -> MemoryKind {
    match allocator {
        Allocator::Plain | Allocator::Pitched { .. } => MemoryKind::Device,
        Allocator::Managed { variable: false } => MemoryKind::Managed,
        Allocator::Pinned => MemoryKind::Pinned,
        Allocator::Registered => MemoryKind::Registered,
        Allocator::Pool { .. } => MemoryKind::Pool,
        Allocator::Mapped { .. } => MemoryKind::Mapped,
        Allocator::Imported => MemoryKind::Imported,
        Allocator::Symbol { .. } | Allocator::Managed { variable: true } => MemoryKind::Symbol,
    }
}

pub fn schema_layer(layer: Layer) -> schema::Layer {
    match layer {
        Layer::Driver => schema::Layer::Driver,
        Layer::Runtime => schema::Layer::Runtime,
    }
}

#[cold]
fn describe(function: &Function) -> Api {
    let params = function.params.iter().map(|param| {
        let is_copy_kind = param.name == "kind" && function.name.starts_with("cudaMemcpy");
        let kind =
            if is_copy_kind { ValueKind::Named(COPY_KINDS.map(String::from).into()) } else { value_kind(param.kind) };
        Param { name: param.name.into(), kind, words: param.words.max(1), output: param.output.map(value_kind) }
    });
    Api {
        index: function.index,
        name: public_name(function).into(),
        layer: schema_layer(function.layer),
        params: params.collect(),
    }
}

fn value_kind(kind: Kind) -> ValueKind {
    match kind {
        Kind::I32 => ValueKind::I32,
        Kind::U32 => ValueKind::U32,
        Kind::I64 => ValueKind::I64,
        Kind::U64 | Kind::Size => ValueKind::U64,
        Kind::Pointer | Kind::Handle | Kind::Stream => ValueKind::Hex,
        Kind::Float => ValueKind::F32,
        Kind::Dim3 => ValueKind::Dim3,
        Kind::Struct => ValueKind::Words,
    }
}
