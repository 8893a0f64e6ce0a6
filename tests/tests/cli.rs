//! The `umtrace` command and bare `LD_PRELOAD`, as a user meets them.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use umtrace_tests::steps::{build, build_with, cli, exits, line_of};
use umtrace_tests::{Finished, Scratch, finish, succeed, umtrace};

const SIGKILL: i32 = 9;
const SIGTERM: i32 = 15;

fn shell(scratch: &Scratch, script: &str) -> Command {
    let mut command = cli(scratch, "run -o trace sh -c");
    command.arg(script);
    command
}

/// Runs `command` and checks its status, and that standard error holds each of `parts`.
#[track_caller]
fn expect(command: &mut Command, status: i32, parts: &[&str]) -> Finished {
    let finished = exits(command, status);
    for part in parts {
        assert!(finished.stderr.contains(part), "no {part:?} in:\n{}", finished.stderr);
    }
    finished
}

fn only_trace_file(scratch: &Scratch) -> PathBuf {
    let files: Vec<_> = fs::read_dir(scratch.path("trace")).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(files.len(), 1, "{files:?}");
    files[0].clone()
}

#[test]
fn a_finding_is_printed_once_with_its_source_lines() {
    let (scratch, program) = build();
    let place = format!("--> steps.cu:{}", line_of("the overflow"));
    let parts = [&place, "cudaMemcpy(device, host", "cudaMalloc(&device, 16)", "umtrace: 1 error", "2 times"];
    let ran = expect(scratch.run(&[], &program).args(["overflow", "overflow", "done"]), 1, &parts);
    assert_eq!(ran.stdout, "refused\nrefused\ndone\n");
    assert_eq!(ran.stderr.matches("error[extent-overflow]:").count(), 1, "{}", ran.stderr);

    let report = scratch.report();
    let finding = report.finding("extent-overflow");
    assert_eq!((&finding["count"], &finding["severity"]), (&2.into(), &"error".into()));
    assert_eq!(finding["related"][0]["location"]["line"], line_of("the allocation"));
    let summary = &report.0["summary"];
    assert_eq!((&summary["failed_calls"], &summary["allocations"]), (&2.into(), &1.into()));

    fs::remove_file(program).and_then(|()| fs::remove_file(scratch.path("steps.cu"))).unwrap();
    assert!(expect(&mut cli(&scratch, "report trace"), 1, &[]).stdout.contains("cudaMemcpy(device, host"));
}

#[test]
fn the_programs_own_failure_comes_before_the_error_status() {
    let (scratch, program) = build();
    expect(&mut scratch.run(&[], &program), 0, &["umtrace: 0 errors", "1 allocation"]);
    expect(scratch.run(&["--error-exitcode", "42"], &program).arg("overflow"), 42, &[]);
    expect(scratch.run(&[], &program).arg("overflow").env("UMTRACE_ERROR_EXITCODE", "43"), 43, &[]);
    expect(scratch.run(&["--error-exitcode", "0"], &program).arg("overflow"), 0, &["1 error"]);
    expect(scratch.run(&[], &program).args(["overflow", "fail"]), 7, &["1 error"]);
}

#[test]
fn a_killed_program_keeps_its_findings_and_its_signal() {
    let (scratch, program) = build();
    let ran = finish(scratch.run(&[], &program).args(["overflow", "kill"]));
    assert_eq!(ran.status.signal(), Some(SIGKILL));
    assert!(ran.stderr.contains("umtrace: 1 error"), "{}", ran.stderr);
    assert_eq!(scratch.records("end")[0]["ending"]["signal"], SIGKILL);
}

#[test]
fn notes_are_a_count_unless_asked_for_or_the_program_fails() {
    let (scratch, program) = build();
    assert!(!expect(scratch.run(&[], &program).arg("leak"), 0, &["1 note"]).stderr.contains("note[leak]"));
    expect(scratch.run(&["--show-notes"], &program).arg("leak"), 0, &["note[leak]"]);
    let failed = expect(scratch.run(&[], &program).args(["probe", "fail"]), 7, &["note[api-error]"]);
    assert!(!failed.stderr.contains("note[leak]"), "{}", failed.stderr);
    expect(scratch.run(&["--show-notes"], &program).arg("fail"), 7, &["note[leak]"]);
}

#[test]
fn a_program_without_cuda_is_told_so_and_leaves_nothing() {
    let scratch = Scratch::default();
    let ran = expect(&mut cli(&scratch, "run echo --help-me"), 0, &[]);
    assert_eq!((&*ran.stdout, &*ran.stderr), ("--help-me\n", "umtrace: no CUDA calls were seen\n"));
    assert_eq!(succeed(&mut scratch.preloaded("true")).stderr, "");
    assert_eq!(fs::read_dir(scratch.path("")).unwrap().count(), 0);
}

#[test]
fn bad_input_gets_one_line() {
    let scratch = Scratch::default();
    scratch.write("notes.txt", "no trace\n");
    scratch.write("bad.toml", "\n[[suppress]]\nfiel = 'steps.cu'\n");
    fs::create_dir(scratch.path("empty")).unwrap();
    let cases = [
        ("run ./missing", 127, "cannot run ./missing"),
        ("run ./\x1b[2J", 127, "cannot run ./\\u{1b}[2J"),
        ("run ./notes.txt", 126, "cannot run ./notes.txt"),
        ("run -o notes.txt/trace true", 125, "cannot write a trace"),
        ("run --config bad.toml true", 125, "bad.toml:3: unknown field `fiel`"),
        ("run --config missing.toml true", 125, "missing.toml"),
        ("run --allow leak --deny leak true", 125, "more than one"),
        ("report notes.txt", 125, "not an umtrace trace"),
        ("report empty", 125, "holds no trace"),
        ("report", 125, "no trace under umtrace-out/"),
    ];
    for (arguments, status, message) in cases {
        let ran = expect(&mut cli(&scratch, arguments), status, &[message]);
        assert_eq!(ran.stderr.lines().count(), 1, "{}", ran.stderr);
    }
    expect(&mut cli(&scratch, "run --allow leek true"), 125, &["no rule is named"]);
    expect(cli(&scratch, "run true").env("UMTRACE_KEEP_LAST", "lots"), 125, &["UMTRACE_KEEP_LAST"]);
}

#[test]
fn input_preloads_and_ignored_signals_reach_the_program() {
    let scratch = Scratch::default();
    let mut command = shell(&scratch, "cat; echo $LD_PRELOAD $ASAN_OPTIONS");
    command.stdin(fs::File::open(scratch.write("input", "typed\n")).unwrap());
    let printed = succeed(command.env("LD_PRELOAD", "libm.so.6").env("ASAN_OPTIONS", "verbosity=0")).stdout;
    assert!(printed.starts_with("typed\n"), "{printed}");
    assert!(printed.ends_with(".so:libm.so.6 verify_asan_link_order=0:verbosity=0\n"), "{printed}");

    let mut nohup = scratch.command("nohup");
    nohup.arg(umtrace()).args(["run", "sh", "-c", "kill -HUP $$; echo alive"]);
    assert_eq!(succeed(&mut nohup).stdout, "alive\n");
}

#[test]
fn sigterm_is_passed_on_and_the_summary_still_printed() {
    let scratch = Scratch::default();
    let mut command = shell(&scratch, "echo ready; exec sleep 600");
    let mut run = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(run.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    succeed(scratch.command("sh").args(["-c", &format!("kill -TERM {}", run.id())]));
    let ended = run.wait_with_output().unwrap();
    assert_eq!(ended.status.signal(), Some(SIGTERM));
    assert_eq!(ended.stderr, b"umtrace: no CUDA calls were seen\n");
}

#[test]
fn children_are_checked_and_their_findings_fold() {
    let (scratch, _) = build();
    let script = "./steps overflow & ./steps overflow; wait; app=$PWD/steps; cd /; $app";
    expect(&mut shell(&scratch, script), 1, &["umtrace: 1 error", "in 3 processes"]);
    assert_eq!(scratch.report().finding("extent-overflow")["count"], 2);
}

#[test]
fn runs_that_share_a_folder_judge_only_their_own_processes() {
    let (scratch, program) = build();
    expect(scratch.run(&[], &program).arg("overflow"), 1, &["in 1 process;"]);
    expect(&mut scratch.run(&[], &program), 0, &["0 errors", "in 1 process;"]);
    let report = scratch.report();
    assert_eq!((&report.0["summary"]["processes"], report.problems()), (&2.into(), vec!["extent-overflow"]));
}

#[test]
fn report_defaults_to_the_newest_run() {
    let (scratch, _) = build();
    expect(&mut cli(&scratch, "run ./steps"), 0, &["trace: umtrace-out/"]);
    expect(&mut cli(&scratch, "run ./steps overflow"), 1, &[]);
    assert_eq!(expect(&mut cli(&scratch, "report -o saved.txt"), 1, &[]).stdout, "");
    assert!(fs::read_to_string(scratch.path("saved.txt")).unwrap().contains("umtrace: 1 error"));
}

#[test]
fn a_trace_that_was_cut_short_is_not_clean() {
    let (scratch, program) = build();
    succeed(&mut scratch.run(&[], &program));
    let trace = only_trace_file(&scratch);
    let text = fs::read(&trace).unwrap();
    fs::write(&trace, &text[..text.len() - 10]).unwrap();
    let printed = expect(cli(&scratch, "report").arg(trace), 125, &[]).stdout;
    assert!(printed.contains("cut short") && !printed.contains("0 errors"), "{printed}");
}

#[test]
fn a_process_that_could_not_check_fails_the_run() {
    let (scratch, _) = build();
    let ran = expect(&mut shell(&scratch, "UMTRACE_KEEP_LAST=lots ./steps done"), 125, &["checking was incomplete"]);
    assert_eq!(ran.stdout, "done\n");
}

#[test]
fn an_error_that_could_not_be_saved_still_fails_the_run() {
    let (scratch, _) = build();
    let script = "UMTRACE_OUTPUT=steps.cu/trace ./steps overflow";
    expect(&mut shell(&scratch, script), 1, &["error[extent-overflow]", "could not be saved"]);
}

#[test]
fn bare_preload_reports_and_changes_the_status_only_on_request() {
    let (scratch, program) = build();
    expect(scratch.preloaded(&program).arg("overflow"), 0, &["error[extent-overflow]:", "umtrace: 1 error"]);
    assert_eq!(only_trace_file(&scratch).extension().unwrap(), "jsonl");
    let ran = expect(scratch.preloaded(&program).args(["overflow", "done"]).env("UMTRACE_ERROR_EXITCODE", "9"), 9, &[]);
    assert_eq!(ran.stdout, "refused\ndone\n");
    expect(scratch.preloaded(&program).env("UMTRACE_ERROR_EXITCODE", "9"), 0, &["0 errors"]);
}

#[test]
fn report_converts_the_spool_of_a_killed_process() {
    let (scratch, program) = build();
    assert_eq!(finish(scratch.preloaded(&program).args(["overflow", "kill"])).status.signal(), Some(SIGKILL));
    assert_eq!(scratch.report().problems(), ["extent-overflow"]);
    assert_eq!(only_trace_file(&scratch).extension().unwrap(), "jsonl");
}

#[test]
fn colour_is_for_terminals_without_no_color() {
    let (scratch, program) = build();
    let on_terminal = |no_color: &str| {
        let mut python = scratch.command("python3");
        python
            .args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])"])
            .arg(umtrace())
            .args(["run", "./steps", "overflow"]);
        let shown = succeed(python.env("TERM", "xterm").env("NO_COLOR", no_color)).stdout;
        assert!(shown.contains("extent-overflow"), "{shown}");
        shown
    };
    assert!(on_terminal("").contains('\x1b'));
    assert!(!on_terminal("1").contains('\x1b'));
    assert!(!expect(scratch.run(&[], &program).arg("overflow"), 1, &[]).stderr.contains('\x1b'));
}

#[test]
fn without_debug_information_there_is_an_offset_and_a_hint() {
    let (scratch, program) = build_with(&["-Xlinker", "--strip-debug"]);
    expect(scratch.run(&[], &program).arg("overflow"), 1, &["--> upload", "+0x", "called from main", "with -g"]);
}

#[test]
fn a_tail_call_is_placed_at_its_own_line() {
    let source = r#"#include "case.h"
        __attribute__((noinline)) cudaError_t clear(char *device, size_t bytes) {
          return cudaMemset(device, 0, bytes);
        }
        int main() {
          char *device;
          return cudaMalloc(&device, 16) || !clear(device, input(32));
        }"#;
    let scratch = Scratch::default();
    let program = scratch.build(&scratch.write("tail.cu", source), &["-O2"]);
    expect(&mut scratch.run(&[], &program), 1, &[]);
    assert_eq!(scratch.report().finding("extent-overflow")["location"]["line"], 3);
}

#[test]
fn levels_decide_what_is_shown_and_what_fails() {
    let (scratch, program) = build();
    let run = |level, rule, step| {
        let mut command = scratch.run(&[level, rule], &program);
        command.arg(step);
        command
    };
    expect(&mut run("--warn", "extent-overflow", "overflow"), 0, &["warning[extent-overflow]:", "1 warning"]);
    expect(&mut run("--deny", "api-error,leak", "leak"), 1, &["error[leak]:"]);
    let allowed = expect(&mut run("--allow", "extent-overflow", "overflow"), 0, &["1 suppressed"]);
    assert!(!allowed.stderr.contains("extent-overflow"), "{}", allowed.stderr);

    scratch.write("umtrace.toml", "allow = ['leak']");
    expect(&mut run("--deny", "leak", "leak"), 1, &["error[leak]:"]);
}

#[test]
fn suppressions_are_found_above_and_follow_the_program() {
    let (scratch, program) = build();
    fs::create_dir(scratch.path("below")).unwrap();
    scratch.write("umtrace.toml", "[[suppress]]\nfile = 'steps.cu'\nfunction = 'upload'\napi = 'cudaMemcpy*'");
    expect(scratch.run(&[], &program).arg("overflow").current_dir(scratch.path("below")), 0, &["1 suppressed"]);
    expect(scratch.preloaded(&program).arg("overflow").env("UMTRACE_ERROR_EXITCODE", "1"), 0, &["1 suppressed"]);
    expect(&mut shell(&scratch, "app=$PWD/steps; cd /; $app overflow"), 0, &["1 suppressed"]);
    assert_eq!((scratch.report().problems(), &scratch.report().0["summary"]["suppressed"]), (vec![], &1.into()));

    scratch.write("other.toml", "[[suppress]]\nfile = 'steps.cu'\nfunction = 'main'");
    expect(scratch.run(&["--config", "other.toml"], &program).arg("overflow"), 1, &["1 error"]);
}

#[test]
fn halt_on_error_ends_the_process_at_the_first_error() {
    let (scratch, program) = build();
    let options = ["--halt-on-error", "--error-exitcode", "5"];
    let ran =
        expect(scratch.run(&options, &program).args(["overflow", "done"]), 5, &["error[extent-overflow]:", "1 error"]);
    assert_eq!(ran.stdout, "");
    expect(scratch.run(&["--halt-on-error", "--warn", "extent-overflow"], &program).arg("overflow"), 0, &[]);
}

#[test]
fn break_on_error_stops_in_the_users_frame() {
    let (scratch, program) = build();
    let mut command = scratch.run(&["--break-on-error"], &program);
    command
        .args(["overflow", "done"])
        .stdin(fs::File::open(scratch.write("typed", "print side\ncontinue\nquit\n")).unwrap());
    if Command::new("gdb").arg("--version").output().is_err() {
        expect(&mut command, 127, &["cannot run gdb"]);
        return;
    }
    let shown = expect(&mut command, 1, &["error[extent-overflow]:", "1 error"]).stdout;
    for part in ["SIGTRAP", "// the overflow", "$1 = Host", "done"] {
        assert!(shown.contains(part), "no {part:?} in:\n{shown}");
    }
}

#[test]
fn the_shim_is_unpacked_only_where_it_is_safe_and_loadable() {
    let scratch = Scratch::default();
    let unpack = |cache: &str| {
        let mut command = cli(&scratch, "shim-path");
        command.env("XDG_CACHE_HOME", scratch.path(cache)).env("TMPDIR", scratch.path("temporary"));
        PathBuf::from(succeed(&mut command).stdout.trim_end())
    };
    let shim = unpack("cache");
    assert!(shim.starts_with(scratch.path("cache")));
    fs::write(&shim, "cut short").unwrap();
    assert!(fs::read(unpack("cache")).unwrap().starts_with(b"\x7fELF"));

    fs::set_permissions(scratch.path("cache/umtrace"), fs::Permissions::from_mode(0o777)).unwrap();
    for unfit in ["cache", "my cache", "a:b"] {
        assert!(unpack(unfit).starts_with(scratch.path("temporary")), "{unfit}");
    }
}

#[test]
fn explain_has_a_page_for_each_rule_that_it_lists() {
    let scratch = Scratch::default();
    let list = succeed(&mut cli(&scratch, "explain")).stdout;
    assert!(list.contains("extent-overflow"));
    for (rule, summary) in list.lines().map(|line| line.split_once(' ').unwrap()) {
        assert!(succeed(cli(&scratch, "explain").arg(rule)).stdout.contains(summary.trim()), "{rule}");
    }
    expect(&mut cli(&scratch, "explain leek"), 125, &["no rule is named"]);
}
