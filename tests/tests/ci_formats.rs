//! SARIF, JUnit and `--baseline`.

use std::path::{Path, PathBuf};
use std::{env, fs};

use serde_json::{Value, json};
use umtrace_tests::steps::{SOURCE, build, cli, exits, line_of};
use umtrace_tests::tools::python_tools;
use umtrace_tests::{Scratch, succeed};

/// The schema comes from this crate's package.
const SCHEMA_CRATE: &str = "serde-sarif@0.8.0";

const VALIDATE: &str = "import json, sys, jsonschema
schema, log = (json.load(open(path)) for path in sys.argv[1:])
jsonschema.validate(log, schema, format_checker=jsonschema.FormatChecker())";

const READ_JUNIT: &str = "import json, xml.etree.ElementTree as xml
root = xml.parse('junit.xml').getroot()
cases = {case.get('name'): [child.tag for child in case] for case in root.iter('testcase')}
print(json.dumps({'failures': root.get('failures'), 'cases': cases, 'text': ''.join(root.itertext())}))";

fn sarif_schema(scratch: &Scratch) -> PathBuf {
    let home = env::var_os("CARGO_HOME").map_or_else(|| env::home_dir().unwrap().join(".cargo"), PathBuf::from);
    let file = Path::new(&SCHEMA_CRATE.replace('@', "-")).join("src/schema.json");
    let find = || {
        let registries = fs::read_dir(home.join("registry/src")).ok()?.flatten();
        registries.map(|registry| registry.path().join(&file)).find(|path| path.exists())
    };
    find().unwrap_or_else(|| {
        succeed(scratch.command(env!("CARGO")).args(["info", SCHEMA_CRATE]));
        find().expect("`cargo info` unpacks the package")
    })
}

/// The only run of a valid log, made in `folder` from the trace in `trace/`.
fn sarif(scratch: &Scratch, folder: &Path, status: i32) -> Value {
    let log =
        exits(cli(scratch, "report --format sarif").arg(scratch.path("trace")).current_dir(folder), status).stdout;
    let mut python = scratch.command(python_tools(&["jsonschema==4.26.0", "rfc3986-validator==0.1.1"]).join("python"));
    succeed(python.args(["-c", VALIDATE]).arg(sarif_schema(scratch)).arg(scratch.write("log.sarif", &log)));
    serde_json::from_str::<Value>(&log).unwrap()["runs"][0].take()
}

fn junit(scratch: &Scratch, status: i32) -> Value {
    exits(&mut cli(scratch, "report trace --format junit -o junit.xml"), status);
    serde_json::from_str(&succeed(scratch.command("python3").args(["-c", READ_JUNIT])).stdout).unwrap()
}

/// Builds `source` as `path`, in folders that are made first.
fn build_at(scratch: &Scratch, path: &str, source: &str) -> PathBuf {
    fs::create_dir_all(scratch.path(path).parent().unwrap()).unwrap();
    scratch.build(&scratch.write(path, source), &[])
}

#[test]
fn sarif_is_valid_and_its_paths_are_relative_to_the_repository() {
    let scratch = Scratch::default();
    let program = build_at(&scratch, "repo/my src/steps.cu", SOURCE);
    for folder in ["repo/.git", "repo/build"] {
        fs::create_dir(scratch.path(folder)).unwrap();
    }
    exits(scratch.run(&[], &program).args(["overflow", "overflow", "overlap", "leak"]), 1);

    let place = |location: &Value| {
        let physical = &location["physicalLocation"];
        json!([physical["artifactLocation"]["uri"], physical["region"]["startLine"]])
    };
    let check = |folder: &str| {
        let run = sarif(&scratch, &scratch.path(folder), 1);
        let levels = run["results"].as_array().unwrap().iter().map(|result| &result["level"]);
        assert_eq!(levels.collect::<Vec<_>>(), ["error", "warning", "note"]);
        let result = &run["results"][0];
        assert_eq!((&result["ruleId"], &result["occurrenceCount"]), (&json!("extent-overflow"), &json!(2)));
        assert_eq!(place(&result["locations"][0]), json!(["my%20src/steps.cu", line_of("the overflow")]), "{folder}");
        assert_eq!(place(&result["relatedLocations"][0]), json!(["my%20src/steps.cu", line_of("the allocation")]));
        assert_eq!(run["tool"]["driver"]["rules"][0]["id"], "extent-overflow");
    };
    check("repo/build");
    check(".");
    fs::rename(scratch.path("repo"), scratch.path("another checkout")).unwrap();
    check("another checkout");
}

#[test]
fn sarif_is_valid_without_lines() {
    let (scratch, program) = build();
    succeed(scratch.command("strip").arg("--strip-debug").arg(&program));
    exits(scratch.run(&[], &program).arg("overflow"), 1);
    let run = sarif(&scratch, &scratch.path("."), 1);
    let location = &run["results"][0]["locations"][0];
    assert_eq!(location["physicalLocation"], json!({"artifactLocation": {"uri": "steps", "uriBaseId": "%SRCROOT%"}}));
    assert!(location["logicalLocations"][0]["fullyQualifiedName"].as_str().unwrap().contains("upload"));
}

#[test]
fn junit_fails_one_case_for_each_error() {
    let scratch = Scratch::default();
    let program = build_at(&scratch, "steps.cu", &SOURCE.replace("the overflow", "]]> <b> \x1b[2J \u{ffff}"));
    exits(scratch.run(&[], &program).args(["overflow", "overlap", "leak"]), 1);
    let read = junit(&scratch, 1);
    let cases = read["cases"].as_object().unwrap();
    assert_eq!((&read["failures"], cases.len()), (&json!("1"), 3), "{read}");
    assert_eq!(cases[&format!("extent-overflow at steps.cu:{}", line_of("the overflow"))], json!(["failure"]));
    assert!(read["text"].as_str().unwrap().contains("]]> <b> \\u{1b}[2J"), "{read}");
}

#[test]
fn a_clean_trace_passes_and_one_that_was_cut_short_does_not() {
    let (scratch, program) = build();
    exits(&mut scratch.run(&[], &program), 0);
    assert_eq!(sarif(&scratch, &scratch.path("."), 0)["results"], json!([]));
    assert_eq!(junit(&scratch, 0)["cases"], json!({"every call was checked": ["system-out"]}));

    let file = fs::read_dir(scratch.path("trace")).unwrap().next().unwrap().unwrap().path();
    let text = fs::read_to_string(&file).unwrap();
    fs::write(file, text.split_inclusive('\n').take(2).collect::<String>()).unwrap();
    assert_eq!(sarif(&scratch, &scratch.path("."), 125)["invocations"][0]["executionSuccessful"], false);
    assert_eq!(junit(&scratch, 125)["cases"]["every call was checked"][0], "error");
}

#[test]
fn a_baseline_excuses_old_findings_after_lines_and_folders_have_moved() {
    let (scratch, _) = build();
    exits(&mut cli(&scratch, "run -o old ./steps overflow overlap"), 1);
    let moved = format!("\n\n\n{}", SOURCE.replace("  return side == Host", "\treturn side==Host"));
    build_at(&scratch, "new/steps.cu", &moved);

    let same = exits(&mut cli(&scratch, "run -o same --baseline old ./steps overflow overflow"), 0);
    assert!(same.stderr.contains("the baseline suppresses 1 finding"), "{}", same.stderr);
    exits(&mut cli(&scratch, "report same"), 1);
    exits(&mut cli(&scratch, "report same --baseline old"), 0);

    exits(&mut cli(&scratch, "run -o more --baseline old ./steps overflow bad-free"), 1);
    let more = exits(&mut cli(&scratch, "report more --baseline old"), 1).stdout;
    assert!(more.contains("error[invalid-free]") && !more.contains("extent-overflow"), "{more}");

    // What was only a warning does not excuse an error.
    exits(&mut cli(&scratch, "run --baseline old --deny overlapping-copy ./steps overlap"), 1);
    assert!(exits(&mut cli(&scratch, "report same --baseline missing"), 125).stderr.contains("--baseline"));
}

#[test]
fn a_pasted_copy_of_an_old_bug_is_new() {
    let (scratch, _) = build();
    exits(&mut cli(&scratch, "run -o old ./steps bad-free"), 1);
    let (index, line) = SOURCE.lines().enumerate().find(|(_, line)| line.contains("bad-free")).unwrap();
    build_at(&scratch, "steps.cu", &SOURCE.replace(line, &format!("{line}\n{line}")));
    let ran = exits(&mut cli(&scratch, "run --baseline old ./steps bad-free"), 1);
    let (_, summary) = ran.stderr.split_once("umtrace: 1 error, 1 suppressed").expect(&ran.stderr);
    assert!(summary.contains(&format!("steps.cu:{}", index + 2)), "{summary}");
}

#[test]
fn a_baseline_works_without_debug_information() {
    let scratch = Scratch::default();
    let shifted = SOURCE.replace("  return side", "  puts(\"more code\");\n  return side");
    for (source, words, status) in [(SOURCE, "run -o old", 1), (&shifted, "run --baseline old", 0)] {
        let program = build_at(&scratch, "steps.cu", source);
        succeed(scratch.command("strip").arg("--strip-debug").arg(&program));
        exits(cli(&scratch, words).arg(program).arg("overflow"), status);
    }
    exits(&mut cli(&scratch, "run --baseline old ./steps bad-free"), 1);
}
