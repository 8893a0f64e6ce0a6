//! umtrace in place of compute-sanitizer, by hand and under the real CTest.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use umtrace_tests::steps::{build, cli, exits, line_of};
use umtrace_tests::{Scratch, finish, succeed, umtrace};

fn headings(log: &str) -> Vec<&str> {
    let lines = log.lines().filter_map(|line| line.strip_prefix("========= "));
    lines.filter(|text| matches!(text.as_bytes(), [b'A'..=b'Z', b'a'..=b'z', ..])).collect()
}

#[test]
fn ctest_counts_each_finding_under_its_category() {
    let (scratch, program) = build();
    let tests = ["", "overflow", "overflow bad-free", "overlap", "leak", "probe"].iter().enumerate();
    let tests = tests.map(|(index, steps)| format!("add_test(NAME t{index} COMMAND {} {steps})\n", program.display()));
    let project = "cmake_minimum_required(VERSION 3.19)\nproject(steps NONE)\ninclude(CTest)\n";
    scratch.write("CMakeLists.txt", &(project.to_owned() + &tests.collect::<String>()));
    let tool = format!("-DMEMORYCHECK_COMMAND={}", umtrace().display());
    succeed(scratch.command("cmake").args(["-B", "build", "-DMEMORYCHECK_TYPE=CudaSanitizer", &tool]));

    let ran = succeed(scratch.command("ctest").args(["--test-dir", "build", "-T", "memcheck"]));
    let (_, results) = ran.stdout.split_once("Memory checking results:\n").expect(&ran.stdout);
    let mut categories: Vec<_> = results.lines().filter(|line| line.contains(" - ")).collect();
    categories.sort_unstable();
    assert_eq!(categories, ["Extent overflow - 2", "Invalid free - 1", "Memory leak - 1", "Overlapping copy - 1"]);
    assert!(!scratch.path("build/umtrace-out").exists());
}

#[test]
fn the_log_goes_to_standard_output_and_the_status_changes_on_request() {
    let (scratch, _) = build();
    let ran = exits(&mut cli(&scratch, "./steps overflow"), 0);
    assert_eq!((headings(&ran.stdout), ran.stderr.as_str()), (vec!["Extent overflow"], ""));
    assert!(ran.stdout.ends_with("========= ERROR SUMMARY: 1 error\n"), "{}", ran.stdout);
    exits(&mut cli(&scratch, "--error-exitcode=9 ./steps overflow"), 9);
    exits(&mut cli(&scratch, "--error-exitcode 9 ./steps overflow fail"), 7);
    let clean = exits(&mut cli(&scratch, "--error-exitcode 9 ./steps --tool racecheck"), 0);
    assert!(clean.stdout.contains("ERROR SUMMARY: 0 errors"));
    assert!(!exits(&mut cli(&scratch, "true"), 0).stdout.contains("0 errors"));
}

#[test]
fn the_log_file_takes_placeholders() {
    let (scratch, _) = build();
    let mut command = cli(&scratch, "--log-file %q{NODE}-%p-100%%.log ./steps overflow");
    let child = command.env("NODE", "n1").stdout(Stdio::piped()).spawn().unwrap();
    let log = scratch.path(&format!("n1-{}-100%.log", child.id()));
    assert_eq!(child.wait_with_output().unwrap().stdout, b"refused\n");
    assert_eq!(headings(&fs::read_to_string(log).unwrap()), ["Extent overflow"]);
}

#[test]
fn options_decide_what_counts() {
    let (scratch, _) = build();
    scratch.write("parent.sh", "./steps overflow; exec ./steps bad-free");
    let cases: [(_, &[&str]); 10] = [
        ("./steps leak probe", &[]),
        ("--leak-check full ./steps leak", &["Memory leak"]),
        ("--leak-check full --leak-check no ./steps leak", &[]),
        ("./steps probe", &[]),
        ("--report-api-errors explicit ./steps probe", &["Api error"]),
        ("--report-api-errors all ./steps probe", &["Api error"]),
        ("--report-api-errors no ./steps probe overflow", &["Extent overflow"]),
        ("--print-limit 0 ./steps overflow bad-free", &["Extent overflow", "Invalid free"]),
        ("--target-processes all sh parent.sh", &["Extent overflow", "Invalid free"]),
        ("--target-processes application-only sh parent.sh", &["Invalid free"]),
    ];
    for (words, expected) in cases {
        let ran =
            exits(cli(&scratch, words).env("UMTRACE_ERROR_EXITCODE", "9"), if expected.is_empty() { 0 } else { 9 });
        let mut found = headings(&ran.stdout);
        found.sort_unstable();
        assert_eq!(found, expected, "{words}");
    }

    let mut command = cli(&scratch, "--leak-check full ./steps overflow leak");
    assert_eq!(headings(&exits(command.env("UMTRACE_ALLOW", "leak,extent-overflow"), 0).stdout), ["Memory leak"]);
    let limited = exits(&mut cli(&scratch, "--print-limit 1 ./steps overflow bad-free"), 0).stdout;
    assert_eq!(headings(&limited), ["Extent overflow"]);
    assert!(limited.contains("SUMMARY: 2 errors") && limited.contains("1 finding was not printed"), "{limited}");
}

#[test]
fn the_backtrace_can_be_left_out() {
    let (scratch, _) = build();
    let caller = format!("host frame: main in steps.cu:{}", line_of("the caller"));
    for (mode, shown) in [("yes", true), ("host", true), ("no", false)] {
        let log = exits(&mut cli(&scratch, &format!("--show-backtrace {mode} ./steps overflow")), 0).stdout;
        assert_eq!(log.contains(&caller), shown, "{log}");
    }
}

#[test]
fn a_killed_program_has_a_log_and_leaves_a_trace_only_on_request() {
    let (scratch, _) = build();
    fs::create_dir(scratch.path("tmp")).unwrap();
    let ran = finish(cli(&scratch, "./steps overflow kill").env("TMPDIR", scratch.path("tmp")));
    assert_eq!(ran.status.signal(), Some(9));
    assert_eq!(headings(&ran.stdout), ["Extent overflow", "Process ended by a signal"]);
    assert_eq!(fs::read_dir(scratch.path("tmp")).unwrap().count(), 0);

    exits(cli(&scratch, "./steps overflow").env("UMTRACE_OUTPUT", "trace"), 0);
    assert_eq!(scratch.report().problems(), ["extent-overflow"]);
}

#[test]
fn a_run_that_was_not_checked_is_a_defect() {
    let (scratch, _) = build();
    let ran = exits(&mut cli(&scratch, "env UMTRACE_KEEP_LAST=lots ./steps"), 125);
    assert_eq!(headings(&ran.stdout), ["Checking was incomplete"]);
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name_before_the_program_runs() {
    let scratch = Scratch::default();
    let cases = [
        ("--tool racecheck touch ran", "--tool racecheck is not supported"),
        ("--tool=initcheck touch ran", "--tool initcheck is not supported"),
        ("--padding 32 touch ran", "--padding is not supported"),
        ("--show-backtrace device touch ran", "--show-backtrace device is not supported"),
        ("--error-exitcode many touch ran", "--error-exitcode many"),
        ("--log-file %z touch ran", "--log-file %z"),
        ("--log-file missing/log touch ran", "cannot write missing/log"),
        ("--log-file", "--log-file needs a value"),
        ("--leak-check full", "no program"),
    ];
    for (words, message) in cases {
        let ran = exits(&mut cli(&scratch, words), 125);
        assert!(ran.stderr.contains(message) && ran.stderr.lines().count() == 1, "{}", ran.stderr);
    }
    assert!(!scratch.path("ran").exists());
    assert!(exits(&mut cli(&scratch, "reprot"), 127).stderr.contains("cannot run reprot"));
}
