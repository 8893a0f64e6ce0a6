//! umtrace around and inside the programs that start other programs.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use umtrace_tests::steps::{build, cli, exits};
use umtrace_tests::{Scratch, succeed, umtrace};

/// Keeps Open MPI on this machine: loopback and shared memory, and no remote shell.
const OPEN_MPI: [(&str, &str); 7] = [
    ("OMPI_MCA_plm", "isolated"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
    ("OMPI_MCA_btl", "self,vader"),
    ("OMPI_MCA_hwloc_base_binding_policy", "none"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
];

/// Runs its arguments on a terminal, types Ctrl-C once they wait, and prints the screen and their fate.
const AT_A_TERMINAL: &str = "import contextlib, os, pty, signal, sys
pid, terminal = pty.fork()
if pid == 0:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.execv(sys.argv[1], sys.argv[1:])
screen = b''
while b'waiting' not in screen:
    screen += os.read(terminal, 4096)
os.write(terminal, b'\\x03')
with contextlib.suppress(OSError):
    while more := os.read(terminal, 4096):
        screen += more
print(screen.decode(), 'status', os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))";

fn mpirun(scratch: &Scratch) -> Command {
    let mut command = scratch.command("mpirun");
    command.envs(OPEN_MPI).args(["-n", "2"]);
    command
}

/// What follows `-rank` in the name of each trace.
fn ranks(scratch: &Scratch) -> Vec<String> {
    let names = fs::read_dir(scratch.path("trace")).unwrap().map(|entry| entry.unwrap().file_name());
    let mut ranks: Vec<_> =
        names.map(|name| name.to_str().unwrap().rsplit("-rank").next().unwrap().to_owned()).collect();
    ranks.sort();
    ranks
}

#[test]
fn umtrace_around_mpirun_fails_for_one_bad_rank() {
    let (scratch, _) = build();
    let ran = exits(cli(&scratch, "run -o trace mpirun -n 2 ./steps : -n 1 ./steps overflow").envs(OPEN_MPI), 1);
    assert!(ran.stderr.contains("in 3 processes"), "{}", ran.stderr);
    assert_eq!(ranks(&scratch), ["0.jsonl", "1.jsonl", "2.jsonl"]);
    assert_eq!(scratch.report().finding("extent-overflow")["count"], 1);
}

#[test]
fn umtrace_inside_mpirun_shares_a_folder() {
    let (scratch, _) = build();
    let words = ["run", "-o", "trace", "--error-exitcode", "0", "./steps", "overflow"];
    exits(mpirun(&scratch).arg(umtrace()).args(words), 0);
    assert_eq!(ranks(&scratch), ["0.jsonl", "1.jsonl"]);
    assert_eq!(scratch.report().finding("extent-overflow")["count"], 2);
    exits(mpirun(&scratch).arg(umtrace()).args(["run", "./steps", "overflow"]), 1);
}

#[test]
fn each_rank_can_have_its_own_sanitizer_log() {
    let (scratch, _) = build();
    exits(
        mpirun(&scratch).arg(umtrace()).args(["--log-file", "%q{OMPI_COMM_WORLD_RANK}.log", "./steps", "overflow"]),
        0,
    );
    for log in ["0.log", "1.log"] {
        assert!(fs::read_to_string(scratch.path(log)).unwrap().contains("========= Extent overflow\n"));
    }
}

#[test]
fn workers_that_are_started_as_torchrun_does_get_their_rank() {
    let (scratch, _) = build();
    let launcher = "import os, subprocess
start = lambda rank: subprocess.Popen(['./steps'], env=dict(os.environ, RANK=rank), start_new_session=True)
assert [worker.wait() for worker in [start('0'), start('1')]] == [0, 0]";
    // Slurm's rank is the launcher's, not the worker's.
    exits(cli(&scratch, "run -o trace python3 -c").arg(launcher).env("SLURM_PROCID", "5"), 0);
    assert_eq!(ranks(&scratch), ["0.jsonl", "1.jsonl"]);
}

#[test]
fn a_script_that_changes_folder_and_drops_the_status_still_fails() {
    let (scratch, _) = build();
    let script = scratch.write("all.sh", "#!/bin/sh\nmkdir work && cd work\n../steps overflow | cat &\nwait\nexit 0\n");
    fs::set_permissions(script, fs::Permissions::from_mode(0o755)).unwrap();
    exits(&mut cli(&scratch, "run -o trace ./all.sh"), 1);
    assert_eq!(scratch.report().problems(), ["extent-overflow"]);
}

#[test]
fn as_cargos_runner_it_fails_the_test_binary_that_had_an_error() {
    let (scratch, _) = build();
    scratch.write("Cargo.toml", "[package]\nname = 'gpu'\nedition = '2024'\n[lib]\npath = 'lib.rs'\ndoctest = false\n");
    let test = |name, step| {
        format!("#[test] fn {name}() {{ std::process::Command::new(\"./steps\").arg(\"{step}\").status().unwrap(); }}")
    };
    scratch.write("lib.rs", &(test("good", "nothing") + &test("bad", "overflow")));
    let runner = format!("target.'cfg(unix)'.runner = [{:?}, 'run']", umtrace());
    let cargo_test = |name| {
        let mut command = scratch.command(env!("CARGO"));
        command.args(["test", "--offline", "--target-dir", "target", "--config", &runner, name]);
        command
    };
    assert!(exits(&mut cargo_test("good"), 0).stderr.contains("umtrace: 0 errors"));
    assert!(exits(&mut cargo_test("bad"), 1).stderr.contains("error[extent-overflow]"));
}

#[test]
fn the_program_owns_the_terminal_and_gets_ctrl_c() {
    let (scratch, _) = build();
    for mode in [&["run"][..], &[]] {
        let mut command = scratch.command("python3");
        command.args(["-c", AT_A_TERMINAL]).arg(umtrace()).args(mode).args(["./steps", "terminal", "overflow", "wait"]);
        let screen = succeed(&mut command).stdout;
        for part in ["terminal: 1", "umtrace: 1 error", "status -2"] {
            assert!(screen.contains(part), "no {part:?} in:\n{screen}");
        }
    }
}

#[test]
fn input_and_sigterm_reach_the_program_and_the_log_is_still_written() {
    let (scratch, _) = build();
    let mut command = cli(&scratch, "--log-file log ./steps overflow echo wait");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"typed\n").unwrap();
    let lines: Vec<_> = BufReader::new(child.stdout.take().unwrap()).lines().take(3).map(Result::unwrap).collect();
    assert_eq!(lines, ["refused", "typed", "waiting"]);
    succeed(Command::new("sh").args(["-c", &format!("kill -TERM {}", child.id())]));
    assert_eq!(child.wait().unwrap().signal(), Some(15));
    assert!(fs::read_to_string(scratch.path("log")).unwrap().contains("========= Extent overflow\n"));
}

#[test]
fn an_existing_preload_still_takes_effect() {
    let (scratch, _) = build();
    scratch.write(
        "shout.c",
        "long write(int, const void *, long);\nint puts(const char *_) { return write(1, \"!\", 1); }",
    );
    succeed(scratch.command("gcc").args(["-shared", "-fPIC", "-fno-builtin", "shout.c", "-o", "shout.so"]));
    let ran = exits(cli(&scratch, "run ./steps overflow").env("LD_PRELOAD", scratch.path("shout.so")), 1);
    assert_eq!(ran.stdout, "!");
}
