//! `umtrace explain`.

use umtrace_engine::Rule;

pub fn list_rules() -> String {
    let width = Rule::ALL.iter().map(|rule| rule.name().len()).max().unwrap_or(0);
    let row = |rule: &Rule| format!("{:width$}  {}\n", rule.name(), rule.page().lines().next().unwrap_or(""));
    Rule::ALL.iter().map(row).collect()
}

pub fn page(rule: Rule) -> String {
    format!("# {rule}\n\n{}", rule.page())
}
