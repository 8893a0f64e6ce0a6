//! `--pointer`: the calls that make, use or free one allocation.

use std::str::FromStr;

use umtrace_trace::CallLine;
use umtrace_trace::allocations::{Allocation, Allocations};
use umtrace_trace::schema::parse_integer;

#[derive(Clone, Copy)]
pub enum Target {
    /// Each allocation that ever holds it, and any use of the value itself, which may be a handle.
    Address(u64),
    Number(u64),
}

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let target = match text.strip_prefix("alloc#") {
            Some(name) => name.split('+').next().and_then(parse_integer).map(Self::Number),
            None => parse_integer(text).map(Self::Address),
        };
        target.ok_or("expected an address such as 0x7f1e34800000, or a name such as alloc#7")
    }
}

impl Target {
    pub fn is(self, block: &Allocation) -> bool {
        match self {
            Self::Address(address) => (block.address..block.end()).contains(&address),
            Self::Number(number) => block.number == number,
        }
    }

    pub fn is_used_by(self, call: &CallLine, allocations: &Allocations) -> bool {
        call.addresses().any(|address| {
            matches!(self, Self::Address(wanted) if wanted == address)
                || allocations.find_at(address, call.seq).is_some_and(|pointer| self.is(&pointer.allocation))
        })
    }
}
