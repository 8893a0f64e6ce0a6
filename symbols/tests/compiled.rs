//! Locates calls in the stacks of programs built by g++ and nvcc.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use umtrace_symbols::{Frame, Located, ModuleRef, Symbolizer};

const CALLS: &[&str] = &["calls.cpp", "other_unit.cpp"];

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(name)
}

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

struct Program {
    folder: TempDir,
    sources: &'static [&'static str],
    flags: String,
}

impl Program {
    fn build(compiler: &str, flags: &str, sources: &'static [&'static str]) -> Self {
        let program = Self { folder: TempDir::new().unwrap(), sources, flags: flags.into() };
        output_of(program.tool("g++ -shared -fPIC -o libruntime.so").arg(source("runtime.cpp")));
        let files = sources.iter().map(|name| source(name));
        output_of(program.tool(compiler).args(flags.split(' ')).args(files).args(["-o", "app", "-L.", "-lruntime"]));
        program
    }

    fn tool(&self, command_line: &str) -> Command {
        let mut words = command_line.split(' ');
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(&self.folder);
        command
    }

    fn module(&self, name: &str) -> ModuleRef {
        ModuleRef { path: self.folder.path().join(name), build_id: Vec::new() }
    }

    fn locate_calls(&self) -> Vec<Located> {
        let output = output_of(Command::new(self.module("app").path).env("LD_LIBRARY_PATH", self.folder.path()));
        let mut symbolizer = Symbolizer::new();
        let locate = |line: &str| {
            let fields: Vec<_> = line.split('\t').collect();
            let frames: Vec<_> = fields[1..].chunks(2).map(|pair| (self.module(pair[0]), pair[1])).collect();
            let stack: Vec<_> = frames.iter().map(|(module, offset)| (module, offset.parse().unwrap())).collect();
            symbolizer.locate(&stack, fields[0])
        };
        output.lines().map(locate).collect()
    }

    /// The file, line and function of each `// call N in FUNCTION` mark, in the order of the calls.
    fn marks(&self) -> Vec<(String, u32, String)> {
        let mut marks = Vec::new();
        for path in self.sources.iter().map(|name| source(name)) {
            for (text, line) in std::fs::read_to_string(&path).unwrap().lines().zip(1..) {
                if let Some((call, function)) =
                    text.split_once("// call ").and_then(|(_, mark)| mark.split_once(" in "))
                {
                    marks.push((call.parse::<u32>().unwrap(), (path.display().to_string(), line, function.to_owned())));
                }
            }
        }
        marks.sort();
        marks.into_iter().map(|(_, mark)| mark).collect()
    }

    fn assert_finds_marks(&self) {
        let describe = |Located { frame, .. }| {
            let function = frame.function.unwrap_or_default().replace("solver::", "");
            (frame.file.unwrap_or_default(), frame.line.unwrap_or_default(), function)
        };
        assert_eq!(self.locate_calls().into_iter().map(describe).collect::<Vec<_>>(), self.marks(), "{}", self.flags);
    }
}

#[test]
fn finds_the_line_through_inlining_tail_calls_macros_and_libraries() {
    for flags in ["-g -O0", "-g -O2", "-gdwarf-4 -O2", "-g -gz -O2 -no-pie"] {
        Program::build("g++", flags, CALLS).assert_finds_marks();
    }
}

#[test]
fn lists_recovered_callers() {
    let located = &Program::build("g++", "-g -O2", CALLS).locate_calls()[1];
    let callers: Vec<_> = located.callers.iter().map(|frame| frame.function.as_deref().unwrap()).collect();
    assert_eq!(callers, ["solver::tail_of_tail", "main"]);
}

#[test]
fn does_not_guess_between_two_tail_calls() {
    Program::build("g++", "-g -O2", &["ambiguous.cpp"]).assert_finds_marks();
}

#[test]
fn follows_a_debug_link_only_to_the_right_file() {
    for flags in ["-g -O2 -Wl,--build-id", "-g -O2 -Wl,--build-id=none"] {
        let program = Program::build("g++", flags, CALLS);
        output_of(&mut program.tool("objcopy --only-keep-debug app app.debug"));
        output_of(&mut program.tool("objcopy --strip-all --add-gnu-debuglink=app.debug app"));
        program.assert_finds_marks();

        let other = Program::build("g++", "-g -O0", CALLS);
        std::fs::copy(other.module("app").path, program.module("app.debug").path).unwrap();
        assert!(!Symbolizer::new().has_source(&program.module("app")));
    }
}

#[test]
fn gives_function_and_offset_without_source_and_no_name_when_stripped() {
    let program = Program::build("g++", "-O0", CALLS);
    let frame = &program.locate_calls()[1].frame;
    assert_eq!((frame.function.as_deref(), frame.line), (Some("solver::tail"), None));
    assert!(frame.function_offset.is_some_and(|offset| offset > 0));

    output_of(&mut program.tool("strip app"));
    let located = &program.locate_calls()[1];
    assert_eq!((&located.frame, located.index), (&Frame::default(), 0));
}

#[test]
fn ignores_files_that_are_rebuilt_missing_or_not_elf() {
    let program = Program::build("g++", "-g -Wl,--build-id=0x0102", CALLS);
    let offset = program.locate_calls()[0].offset;
    let with_id = |build_id: &[u8]| ModuleRef { build_id: build_id.into(), ..program.module("app") };
    let mut symbolizer = Symbolizer::new();
    assert!(symbolizer.frames(&with_id(&[1, 2]), offset)[0].line.is_some());
    let text = ModuleRef { path: source("calls.cpp"), build_id: Vec::new() };
    for module in [with_id(&[1, 3]), program.module("missing"), program.module("."), text] {
        assert!(!symbolizer.has_source(&module));
        assert_eq!(symbolizer.frames(&module, offset), [Frame::default()]);
    }
    assert_eq!(symbolizer.locate(&[], "cudaFree"), Located::default());
}

/// `cargo xtask test` puts nvcc on `PATH`.
#[test]
fn passes_over_nvccs_stubs_and_wrappers() {
    let build = |flags| Program::build("nvcc -cudart none -cudadevrt none", flags, &["launches.cu"]);
    for flags in ["-g -O0", "-g -O2", "-g -O3 -Xcompiler -fPIC"] {
        build(flags).assert_finds_marks();
    }
    let program = build("-O0");
    let functions: Vec<_> = program.locate_calls().into_iter().map(|located| located.frame.function.unwrap()).collect();
    assert_eq!(functions, program.marks().into_iter().map(|(_, _, function)| function).collect::<Vec<_>>());
}
