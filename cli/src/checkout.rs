//! Turns the absolute paths of debug information into paths within the repository.

use std::env;
use std::path::{Component, Path, PathBuf};

pub struct Checkout {
    /// The repository around the current folder, or else that folder.
    root: PathBuf,
    is_repository: bool,
}

impl Checkout {
    pub fn here() -> Self {
        let here = env::current_dir().unwrap_or_default();
        let repository = repository_of(&here);
        Self { is_repository: repository.is_some(), root: repository.unwrap_or(&here).to_owned() }
    }

    /// Relative if the file belongs to the project, else absolute.
    pub fn path_of(&self, file: &str) -> PathBuf {
        let Ok(real) = Path::new(file).canonicalize() else { return self.path_of_missing(&normalise(file.as_ref())) };
        // A build folder may lie outside the repository, or above it.
        let root = repository_of(&real).filter(|_| !self.is_repository).unwrap_or(&self.root);
        real.strip_prefix(root).unwrap_or(&real).to_owned()
    }

    /// For a program that was built in another checkout: the longest end of the path that names a file in this one.
    fn path_of_missing(&self, file: &Path) -> PathBuf {
        let mut ends = (0..file.iter().count()).map(|skipped| file.iter().skip(skipped).collect::<PathBuf>());
        let inside = file.strip_prefix(&self.root).ok().map(Path::to_owned);
        inside.or_else(|| ends.find(|end| self.root.join(end).is_file())).unwrap_or_else(|| file.to_owned())
    }
}

fn repository_of(path: &Path) -> Option<&Path> {
    path.ancestors().find(|folder| folder.join(".git").exists())
}

/// Takes out `..`, as in `/work/build/../src/a.cu`.
fn normalise(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        if component != Component::ParentDir || !plain.pop() {
            plain.push(component);
        }
    }
    plain
}
