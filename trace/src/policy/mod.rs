//! The user's say over findings: a level for a whole rule, and suppressions for single places.

mod config;
mod suppression;

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use umtrace_engine::{Rule, Severity};

use crate::schema::Finding;
use config::Config;
pub use config::find_config;
use suppression::Suppression;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Allow,
    Warn,
    Deny,
}

/// The rules named by `--allow`, `--warn` and `--deny`.
#[derive(Clone, Debug, Default)]
pub struct Levels {
    pub allow: Vec<Rule>,
    pub warn: Vec<Rule>,
    pub deny: Vec<Rule>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    levels: BTreeMap<Rule, Level>,
    suppressions: Vec<Suppression>,
}

impl Policy {
    /// Reads `config`, or else the nearest `umtrace.toml`. `levels` override the file's.
    ///
    /// # Errors
    /// One line, which for a mistake in the file starts with its name and line.
    pub fn load(levels: &Levels, config: Option<&Path>) -> Result<Self, String> {
        let path = config.map(Path::to_owned).or_else(find_config);
        let mut policy = path.map(|path| Config::read(&path)).transpose()?.unwrap_or_default();
        let mut overrides = Self::default();
        for (rules, level) in [(&levels.allow, Level::Allow), (&levels.warn, Level::Warn), (&levels.deny, Level::Deny)]
        {
            rules.iter().try_for_each(|&rule| overrides.set_level(rule, level))?;
        }
        policy.levels.extend(overrides.levels);
        Ok(policy)
    }

    /// Sets the finding's severity, or marks it suppressed. A suppression wins over a level.
    pub fn apply(&self, finding: &mut Finding) {
        match self.levels.get(&finding.rule) {
            Some(Level::Allow) => finding.suppressed = true,
            Some(Level::Warn) => finding.severity = Severity::Warning,
            Some(Level::Deny) => finding.severity = Severity::Error,
            None => {}
        }
        finding.suppressed |= self.suppressions.iter().any(|suppression| suppression.matches(finding));
    }

    /// Whether a note of this rule would become a warning or an error.
    pub fn may_raise(&self, rule: Rule) -> bool {
        matches!(self.levels.get(&rule), Some(Level::Warn | Level::Deny))
    }

    fn set_level(&mut self, rule: Rule, level: Level) -> Result<(), String> {
        match self.levels.insert(rule, level) {
            Some(earlier) if earlier != level => Err(format!("{rule} is under more than one of allow, warn and deny")),
            _ => Ok(()),
        }
    }
}

pub fn parse_rule(name: &str) -> Result<Rule, String> {
    Rule::from_name(name).ok_or_else(|| format!("no rule is named {name:?}; `umtrace explain` lists them"))
}

#[cfg(test)]
mod tests;
