//! What CUDA's documentation promises about waiting, and about several devices.

use umtrace_engine::op::{
    Action, Allocator, Claim, Context, DeviceFacts, Kernel, Launch, Op, Parameter, ParameterKind, Residence, Shape,
    Side, Stream, Transfer,
};
use umtrace_engine::watch::AtFault;
use umtrace_engine::{Api, Asking, Call, Diagnosis, Engine, Failure, Origin, Question, Rule, Update, status};

const BYTES: u64 = 256;
const PAGEABLE: u64 = 0x1000;
/// One buffer of each kind, and a second one right after it.
const DEVICE: u64 = 0x2000;
const PINNED: u64 = 0x3000;
const MANAGED: u64 = 0x4000;
const HOST_POOL: u64 = 0x5000;
const OTHER_DEVICE: u64 = 0x6000;
/// Pinned memory that no reset in these tests frees.
const CONTESTED: u64 = 0x7000;

const LOOSE: [Stream; 2] = [Stream::Handle(1), Stream::Handle(2)];
const BLOCKING: [Stream; 2] = [Stream::Handle(3), Stream::Handle(4)];
const OF_DEVICE_1: Stream = Stream::Handle(5);

fn context(device: u32) -> Context {
    Context { handle: 0xc0 + u64::from(device), device }
}

struct Program {
    engine: Engine,
    calls: u64,
    device: u32,
}

impl Program {
    fn new() -> Self {
        let mut program = Self { engine: Engine::default(), calls: 0, device: 0 };
        program.engine.set_devices(vec![DeviceFacts { concurrent_managed: true, ..DeviceFacts::default() }; 2]);
        (1..=4).for_each(|handle| _ = program.run(Op::CreateStream { handle, non_blocking: handle <= 2 }));
        program.run(Op::CreateBacking { handle: 9, device: None });
        program.allocate(DEVICE, Allocator::Plain).allocate(PINNED, Allocator::Pinned);
        program.allocate(MANAGED, Allocator::Managed { variable: false }).allocate(CONTESTED, Allocator::Pinned);
        program.allocate(HOST_POOL, Allocator::Pool { pool: Some(9), stream: LOOSE[1] });
        program.on(1).allocate(OTHER_DEVICE, Allocator::Plain);
        program.run(Op::CreateStream { handle: 5, non_blocking: true }).on(0);
        program
    }

    fn on(&mut self, device: u32) -> &mut Self {
        self.device = device;
        self
    }

    fn next_call(&mut self) -> Call {
        self.calls += 1;
        let api = &Api { name: "call", runtime: None };
        let origin = Origin { api, call: self.calls, stack: self.calls as u32, thread: 1 };
        Call { origin, context: Some(context(self.device)), on_default_device: false, turn: 0 }
    }

    fn run(&mut self, op: Op) -> &mut Self {
        let call = self.next_call();
        for phase in [Engine::before, Engine::succeeded] as [fn(&mut Engine, &Call, &Op) -> Asking<()>; 2] {
            while let Err(questions) = phase(&mut self.engine, &call, &op) {
                for question in questions {
                    match question {
                        Question::Residence { address } => {
                            self.engine.answer_residence(&call, address, Residence::Pageable)
                        }
                        Question::InLibrary { stack } => self.engine.answer_in_library(stack, false),
                    }
                }
            }
        }
        self
    }

    fn allocate(&mut self, first: u64, allocator: Allocator) -> &mut Self {
        self.run(Op::Allocate { address: first, bytes: BYTES, allocator });
        self.run(Op::Allocate { address: first + BYTES, bytes: BYTES, allocator })
    }

    fn write(&mut self, stream: Stream) -> &mut Self {
        self.run(transfer(Action::Memset, CONTESTED, Some(stream)))
    }

    fn launch_with(&mut self, pointer: u64) -> &mut Self {
        let parameters = vec![Parameter { kind: ParameterKind::Pointer { writable: false, element: None }, bytes: 8 }];
        let kernel = Box::leak(Box::new(Kernel::new(0, "k".into(), parameters)));
        let (grid, block, stream, arguments) = ([1; 3], [1; 3], Stream::Legacy, &[pointer][..]);
        self.run(Op::Launch(Launch {
            kernel,
            grid,
            block,
            shared_bytes: 0,
            cluster: None,
            stream,
            arguments,
            limits: None,
        }))
    }

    /// Since the last time that this was asked.
    fn found(&mut self, rule: Rule) -> bool {
        self.engine
            .take_updates()
            .iter()
            .any(|update| matches!(update, Update::Text { finding, .. } if finding.rule == rule))
    }

    /// Whether `op`, on the default stream, makes the host wait for that stream's earlier work.
    fn waits_in(&mut self, op: Op) -> bool {
        !self.write(Stream::Legacy).run(op).write(LOOSE[0]).found(Rule::StreamRace)
    }

    /// Whether the copy itself is complete when its call returns.
    fn completes(&mut self, target: u64, source: u64, stream: Option<Stream>) -> bool {
        self.run(copy(target, source, stream)).run(transfer(Action::Memset, target, Some(LOOSE[0])));
        !self.found(Rule::StreamRace)
    }
}

/// Without a stream, the form that has no `Async` in its name.
fn transfer(action: Action<'static>, target: u64, stream: Option<Stream>) -> Op<'static> {
    let (target, shape, synchronous) = (Side::at(target, Claim::Any), Shape::linear(BYTES), stream.is_none());
    Op::Transfer(Transfer { action, target, shape, stream: stream.unwrap_or(Stream::Legacy), synchronous })
}

fn copy(target: u64, source: u64, stream: Option<Stream>) -> Op<'static> {
    transfer(Action::Copy { source: Side::at(source + BYTES, Claim::Any) }, target, stream)
}

#[test]
fn which_copies_are_complete_when_they_return() {
    // Target, source, then whether the plain and the `Async` form complete.
    for (target, source, plain, queued) in [
        (DEVICE, PAGEABLE, false, false),
        (DEVICE, PINNED, true, false),
        (DEVICE, DEVICE, false, false),
        (DEVICE, MANAGED, true, false),
        (MANAGED, DEVICE, true, false),
        (PINNED, DEVICE, true, false),
        (PINNED, PINNED, true, true),
        (PINNED, PAGEABLE, true, true),
        (HOST_POOL, DEVICE, true, false),
    ] {
        let found = [None, Some(LOOSE[1])].map(|stream| Program::new().completes(target, source, stream));
        assert_eq!(found, [plain, queued], "{target:#x} from {source:#x}");
    }
}

#[test]
fn which_calls_wait_for_their_stream() {
    assert!(Program::new().waits_in(copy(DEVICE, PAGEABLE, None)));
    assert!(Program::new().waits_in(copy(PAGEABLE, DEVICE, None)));
    assert!(Program::new().waits_in(transfer(Action::Memset, PINNED, None)));
    assert!(!Program::new().waits_in(transfer(Action::Memset, DEVICE, None)));
    assert!(!Program::new().waits_in(transfer(Action::Prefetch { device: Some(0) }, MANAGED, Some(Stream::Legacy))));
}

#[test]
fn sync_memops_completes_the_plain_forms_only() {
    for address in [None, Some(DEVICE + 8)] {
        let completes =
            |source, stream| Program::new().run(Op::ForceSynchronous { address }).completes(DEVICE, source, stream);
        assert!(completes(DEVICE, None) && completes(PAGEABLE, None) && !completes(DEVICE, Some(LOOSE[1])));
    }
    assert!(!Program::new().run(Op::ForceSynchronous { address: Some(PINNED) }).completes(DEVICE, DEVICE, None));
}

#[test]
fn work_on_the_default_stream_orders_blocking_streams_but_advice_does_not() {
    let orders = |op| !Program::new().write(BLOCKING[0]).run(op).write(BLOCKING[1]).found(Rule::StreamRace);
    assert!(orders(transfer(Action::Memset, DEVICE, None)));
    assert!(!orders(transfer(Action::Advise { device: None }, MANAGED, None)));
}

#[test]
fn each_context_has_its_own_default_stream_and_its_own_sync() {
    assert!(Program::new().write(Stream::Legacy).on(1).write(Stream::Legacy).found(Rule::StreamRace));
    for (synced, races) in [(0, true), (1, false)] {
        let mut program = Program::new();
        program.write(OF_DEVICE_1).on(synced).run(Op::AwaitDevice).on(0).write(LOOSE[0]);
        assert_eq!(program.found(Rule::StreamRace), races);
    }
}

#[test]
fn an_event_orders_streams_of_different_devices() {
    let mut program = Program::new();
    program.on(1).run(Op::CreateEvent { handle: 7, interprocess: false }).write(OF_DEVICE_1);
    program.run(Op::RecordEvent { event: 7, stream: OF_DEVICE_1 }).on(0);
    assert!(!program.run(Op::StreamWaitsFor { stream: LOOSE[0], event: 7 }).write(LOOSE[0]).found(Rule::StreamRace));
}

#[test]
fn only_a_peer_copy_on_the_default_stream_is_ordered_with_both_devices() {
    for (stream, races) in [(None, false), (Some(LOOSE[0]), true)] {
        let mut program = Program::new();
        program.on(1).run(transfer(Action::Memset, OTHER_DEVICE, None)).on(0).run(copy(OTHER_DEVICE, DEVICE, stream));
        assert_eq!(program.found(Rule::StreamRace), races);
    }
}

#[test]
fn a_reset_ends_the_work_of_its_own_device_whichever_is_current() {
    for (busy, races) in [(OF_DEVICE_1, false), (LOOSE[1], true)] {
        let mut program = Program::new();
        program.write(busy).run(Op::DestroyContext(context(1))).write(LOOSE[0]);
        assert_eq!(program.found(Rule::StreamRace), races);
    }
}

#[test]
fn peer_access_goes_one_way_and_ends_when_either_device_is_reset() {
    for reset in [0, 1] {
        let mut program = Program::new();
        program.run(Op::GrantPeer { peer: context(1), allowed: true });
        assert!(program.on(1).launch_with(DEVICE).found(Rule::WrongDevice));
        program.run(Op::DestroyContext(Context { handle: 0xff, device: reset }));
        assert!(!program.on(0).launch_with(OTHER_DEVICE).found(Rule::WrongDevice));
        program.run(Op::DestroyContext(context(reset))).on(1).allocate(0x8000, Allocator::Plain);
        assert!(program.on(0).launch_with(0x8000).found(Rule::WrongDevice));
    }
}

#[test]
fn only_a_short_transfer_within_the_devices_plain_memory_is_brief_and_safe() {
    let mut program = Program::new();
    let call = program.next_call();
    let judge = |op: Op, bytes| {
        let Op::Transfer(transfer) = op else { unreachable!() };
        program.engine.is_brief_and_safe(&call, &Transfer { shape: Shape::linear(bytes), ..transfer })
    };
    let queued = Some(Stream::Legacy);
    assert!(judge(copy(DEVICE, DEVICE, queued), BYTES) && judge(transfer(Action::Memset, DEVICE, queued), BYTES));
    assert!(!judge(copy(DEVICE, DEVICE, None), BYTES) && !judge(copy(DEVICE, DEVICE, queued), 1 << 30));
    for other in [PAGEABLE, PINNED, MANAGED, HOST_POOL, OTHER_DEVICE] {
        assert!(!judge(copy(DEVICE, other, queued), BYTES) && !judge(copy(other, DEVICE, queued), BYTES), "{other:#x}");
    }
}

#[test]
fn a_launch_that_is_known_not_to_have_been_running_is_not_blamed() {
    for (is_exhaustive, start) in [(true, "the device "), (false, "`k` ")] {
        let mut program = Program::new();
        let call = program.launch_with(DEVICE).next_call();
        let failure =
            Failure { code: status::ILLEGAL_ADDRESS, name: "fault".into(), read: true, log: None, memory: None };
        program.engine.learn_of_fault(AtFault { is_exhaustive, ..AtFault::default() });
        program.engine.answer_in_library(call.origin.stack - 1, false);
        program.engine.failed(&call, &failure, &mut Diagnosis::default()).unwrap();
        let updates = program.engine.take_updates();
        let [Update::Text { finding, .. }, ..] = &updates[..] else { panic!("no finding") };
        assert!(finding.message.starts_with(start), "{}", finding.message);
    }
}
