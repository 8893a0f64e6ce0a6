use umtrace_engine::op::{KernelLimits, Launch, MAX_ARGUMENT_WORDS, Op, ParameterKind, Stream};

use super::fake_driver::{BIG_BYTES, FUNCTION, KERNEL, NAME_QUERIES, RELOADED, RELOADED_NAME, readable_kernel};
use super::{Program, address_of, register};
use crate::Phase::{self, Before, Failed, Succeeded};
use crate::abi::{self, LaunchAttribute, LaunchConfig};

impl Program {
    fn launch(&mut self, symbol: &str, arguments: &[u64], phase: Phase) -> Launch<'static> {
        let mut found = None;
        self.decode(symbol, arguments, phase, &mut |op| {
            let Op::Launch(launch) = *op else { panic!("{op:?}") };
            found = Some(Launch { arguments: launch.arguments.to_vec().leak(), ..launch });
        });
        found.expect("a launch")
    }

    fn launch_kernel(&mut self, handle: u64, pointers: u64, extra: u64, phase: Phase) -> Launch<'static> {
        self.launch("cuLaunchKernel", &[handle, 1, 2, 3, 4, 5, 6, 7, 0x50, pointers, extra], phase)
    }
}

#[test]
fn before_a_launch_only_its_stream_is_used() {
    let arguments = [8, 1, 1, 1, 1, 1, 1, 0, 0, 8, 8];
    Program::new().expect("cuLaunchKernel_ptsz", &arguments, Before, &[Op::UseStream(Stream::PerThread)]);
}

#[test]
fn arguments_are_zero_extended_and_cut_off() {
    let (pointer, count, big) = (0x7000_u64, [-1_i32, 77], [1_u8; BIG_BYTES]);
    let pointers = [address_of(&pointer), address_of(&count), address_of(&big)];
    for phase in [Succeeded, Failed] {
        let launch = Program::new().launch_kernel(FUNCTION, address_of(&pointers), 0, phase);
        assert_eq!((launch.grid, launch.block, launch.shared_bytes), ([1, 2, 3], [4, 5, 6], 7));
        assert_eq!((launch.stream, launch.kernel.name.as_str()), (Stream::Handle(0x50), "sum"));
        assert_eq!(launch.kernel.parameters[0].kind, ParameterKind::Pointer { writable: false, element: Some(4) });
        assert_eq!(launch.arguments[..3], [0x7000, 0xffff_ffff, 0x0101_0101_0101_0101]);
        assert_eq!(launch.arguments.len(), MAX_ARGUMENT_WORDS);
    }
}

#[test]
fn a_packed_buffer_is_read_at_the_drivers_offsets_and_not_past_its_end() {
    let buffer = [0xdead_0001_u32, 2, 3, 4];
    for (length, expected) in [(16_u64, &[1, 3 << 32 | 2, 4][..]), (15, &[1])] {
        let extra =
            [abi::EXTRA_BUFFER_SIZE, address_of(&length), abi::EXTRA_BUFFER, address_of(&buffer), abi::EXTRA_END];
        let launch = Program::new().launch_kernel(KERNEL, 0, address_of(&extra), Succeeded);
        assert_eq!((launch.kernel.name.as_str(), launch.arguments, launch.limits), ("fill", expected, None));
    }
}

#[test]
fn a_refused_launch_has_limits_and_survives_wild_arguments() {
    let launch = Program::new().launch_kernel(readable_kernel(), 64, 0, Failed);
    let limits = KernelLimits { max_threads: 100, static_shared: 101, registers: 104, max_dynamic_shared: 108 };
    assert_eq!((launch.limits, launch.arguments), (Some(limits), &[][..]));
}

#[test]
fn the_driver_is_not_asked_about_the_wild_handle_of_a_refused_launch() {
    let launch = Program::new().launch_kernel(FUNCTION, 0, 0, Failed);
    assert_eq!((launch.limits, NAME_QUERIES.get()), (None, 0));
}

#[test]
fn attributes_give_the_cluster() {
    let attribute = |id, first, second| LaunchAttribute { id, value: [first, second, 0, 0, 0, 0, 0, 0] };
    let list = [attribute(8, 1, 0), attribute(abi::LAUNCH_CLUSTER, 4 << 32 | 2, 1), attribute(2, 1, 0)];
    let config = LaunchConfig { attributes: address_of(&list), attribute_count: 3, ..LaunchConfig::default() };
    let launch = Program::new().launch("cuLaunchKernelEx", &[address_of(&config), KERNEL, 0, 0], Succeeded);
    assert_eq!(launch.cluster, Some([2, 4, 1]));
}

#[test]
fn a_handle_is_asked_about_once_until_code_is_unloaded() {
    let mut program = Program::new();
    let first = [(); 3].map(|()| program.launch_kernel(RELOADED, 0, 0, Succeeded).kernel)[2];
    assert_eq!((first.name.as_str(), NAME_QUERIES.get()), ("first", 1));
    let mut reload_as = |name| {
        program.expect("cuModuleUnload", &[9], Succeeded, &[Op::UnloadCode]);
        RELOADED_NAME.set(name);
        program.launch_kernel(RELOADED, 0, 0, Succeeded).kernel
    };
    assert_eq!(reload_as(c"second").name, "second");
    assert_eq!(reload_as(c"first").id, first.id);
}

#[test]
fn an_old_driver_has_names_from_lookups_and_no_arguments() {
    let mut program = Program::with_driver_lacking(&["cuFuncGetName", "cuKernelGetName", "cuFuncGetParamInfo"]);
    let (kernel, function) = (0xe100_u64, 0xe200_u64);
    program.expect("cuLibraryGetKernel", &[address_of(&kernel), 9, address_of(c"_Z4stepPf")], Succeeded, &[]);
    program.expect("cuKernelGetFunction", &[address_of(&function), kernel], Succeeded, &[]);
    let launch = program.launch_kernel(function, 64, 0, Succeeded);
    assert_eq!((launch.kernel.name.as_str(), launch.arguments), ("step", &[][..]));
    assert!(!program.session.sees_kernel_arguments());
}

#[test]
fn a_launch_that_the_runtime_refuses_has_its_registered_name() {
    let (stub, handle) = (0x4100, 0x4200_u64);
    register("__cudaRegisterFunction", &[0, stub, 0, address_of(c"_Z5relaxPd"), 0, 0, 0, 0, 0, 0]);
    register("__cudaGetKernel", &[address_of(&handle), stub]);
    for (symbol, kernel) in [("cudaLaunchKernel", stub), ("__cudaLaunchKernel", handle)] {
        let launch = Program::new().launch(symbol, &[kernel, 2 << 32 | 1, 9 << 32 | 3, 4096, 1, 0, 7, 0], Failed);
        assert_eq!((launch.kernel.name.as_str(), launch.grid, launch.block), ("relax", [1, 2, 3], [4096, 0, 1]));
    }
}

#[test]
fn the_locks_are_free_again_after_a_fork() {
    crate::before_fork();
    crate::after_fork();
    assert_eq!(Program::new().launch_kernel(KERNEL, 0, 0, Failed).kernel.name, "fill");
}

#[test]
fn a_configuration_is_read_no_further_than_it_can_be() {
    let overlap = |allowed| LaunchAttribute { id: abi::LAUNCH_ALLOWS_OVERLAP, value: [allowed; 8] };
    let lists = [[LaunchAttribute::default(), overlap(1)], [overlap(0), LaunchAttribute::default()]];
    // SAFETY: nothing that is read here is ever unmapped.
    let may_overlap = |address| unsafe { crate::launch_config(address) }.map(|(_, may_overlap)| may_overlap);
    let with_list = |attributes| {
        let config = LaunchConfig { attributes, attribute_count: 2, ..LaunchConfig::default() };
        may_overlap(address_of(&config))
    };
    assert_eq!(
        [address_of(&lists[0]), address_of(&lists[1]), 0, 8].map(with_list),
        [true, false, false, false].map(Some)
    );
    assert_eq!([0, 8].map(may_overlap), [None, None]);
}
