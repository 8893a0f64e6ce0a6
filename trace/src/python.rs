//! Finds the user's own line among Python frames.

use crate::render::file_name;
use crate::schema::{Location, Source};

/// Folders of installed packages, and of the code that `torch.compile` writes.
const LIBRARY_FOLDERS: &[&str] = &["/site-packages/", "/dist-packages/", "/torchinductor_"];

/// False for installed packages and their launchers, the standard library, and code that has no file.
fn is_users(file: &str) -> bool {
    let is_standard =
        ["/lib/python3", "/lib64/python3"].iter().filter_map(|start| file.split_once(start)).any(|(_, rest)| {
            rest.split_once('/').is_some_and(|(minor, _)| minor.chars().all(|c| c == '.' || c.is_ascii_digit()))
        });
    let is_launcher =
        file.rsplit_once('/').is_some_and(|(folder, name)| folder.ends_with("/bin") && !name.contains('.'));
    !(file.starts_with('<') || is_standard || is_launcher || LIBRARY_FOLDERS.iter().any(|name| file.contains(name)))
}

pub fn location(frame: &Source) -> Location {
    let Source { function, file, line } = frame.clone();
    Location { function, file, line, ..Location::default() }
}

/// One stack, innermost first: the `native` frames that the interpreter called, then the Python `frames`.
pub fn splice(mut native: Vec<Location>, frames: Vec<Location>) -> Vec<Location> {
    let is_interpreter = |frame: &Location| {
        let name = file_name(frame.module.as_deref().unwrap_or_default());
        name.trim_start_matches("lib").starts_with("python3")
    };
    if !frames.is_empty() {
        native.truncate(native.iter().position(is_interpreter).unwrap_or(native.len()));
        native.extend(frames);
    }
    native
}

/// Moves the `native` place out to the user's innermost frame, or else to the innermost of all.
pub fn locate(native: Location, mut frames: Vec<Location>) -> Location {
    if frames.is_empty() {
        return native;
    }
    let users = |frame: &Location| frame.file.as_deref().is_some_and(is_users);
    // What lies beyond the user's outermost frame is a test runner's or a thread's start-up.
    frames.truncate(frames.iter().rposition(users).map_or(frames.len(), |outermost| outermost + 1));
    let mut callers = frames.split_off(frames.iter().position(users).unwrap_or(0));
    let place = callers.remove(0);
    Location { callers, python_callees: frames, native: Some(Box::new(native)), ..place }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn knows_the_users_files() {
        for file in ["/src/train.py", "/src/lib/python3_helpers/a.py", "/src/bin/train.py", "train.py"] {
            assert!(is_users(file), "{file}");
        }
        for file in [
            "/env/lib/python3.12/site-packages/torch/nn/module.py",
            "/usr/lib/python3/dist-packages/cupy/core.py",
            "/usr/lib64/python3.11/threading.py",
            "/env/bin/pytest",
            "<frozen runpy>",
        ] {
            assert!(!is_users(file), "{file}");
        }
    }

    #[test]
    fn without_a_frame_of_the_users_the_innermost_stands_in() {
        let frame = |file: &str| Location { file: Some(file.into()), ..Location::default() };
        let place = locate(Location::default(), vec![frame("/site-packages/a.py"), frame("<string>")]);
        assert_eq!((place.file.as_deref(), place.callers), (Some("/site-packages/a.py"), vec![frame("<string>")]));
    }
}
