//! The placeholders of `--log-file`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

pub fn expand(pattern: &OsStr, pid: u32, lookup: impl Fn(&OsStr) -> Option<OsString>) -> Result<PathBuf, String> {
    let malformed = || format!("--log-file {}: only %p, %q{{VARIABLE}} and %% may start with %", pattern.display());
    let (mut name, mut rest) = (Vec::new(), pattern.as_bytes());
    loop {
        let (piece, after) = match rest {
            [] => return Ok(OsString::from_vec(name).into()),
            [b'%', b'%', after @ ..] => (vec![b'%'], after),
            [b'%', b'p', after @ ..] => (pid.to_string().into_bytes(), after),
            [b'%', b'q', b'{', after @ ..] => {
                let end = after.iter().position(|&byte| byte == b'}').ok_or_else(malformed)?;
                let variable = OsStr::from_bytes(&after[..end]);
                // Ranks would otherwise overwrite each other's log.
                let value = lookup(variable).ok_or_else(|| format!("--log-file: {} is not set", variable.display()))?;
                (value.into_vec(), &after[end + 1..])
            }
            [b'%', ..] => return Err(malformed()),
            [byte, after @ ..] => (vec![*byte], after),
        };
        name.extend(piece);
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(pattern: &str) -> Result<PathBuf, String> {
        expand(pattern.as_ref(), 42, |name| (name == "RANK").then(|| "%p".into()))
    }

    #[test]
    fn each_placeholder_is_expanded_once() {
        assert_eq!(expanded("é-%p-%q{RANK}-%%p.log"), Ok("é-42-%p-%p.log".into()));
    }

    #[test]
    fn mistakes_are_refused() {
        for pattern in ["%", "%x", "%q", "%q{RANK", "%q{}", "%q{OTHER}"] {
            assert!(expanded(pattern).is_err(), "{pattern}");
        }
    }
}
