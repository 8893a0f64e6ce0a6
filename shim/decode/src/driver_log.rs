//! Picks the cause of a failure out of the driver's log.
//!
//! A failed call logs its causes and then its status, each on a line that starts `[time][thread][CUDA][level]`:
//!
//! ```text
//! [16:15:39.468][140699364305792][CUDA][E] Parameter driverVersion cannot be NULL
//! [16:15:39.468][140699364305792][CUDA][E] Returning 1 (CUDA_ERROR_INVALID_VALUE) from cuDriverGetVersion
//! ```

use crate::driver;

/// The last cause that the thread's last failure gave, passing over the failures of our own queries.
pub(crate) fn newest_cause<'a>(log: &'a str, thread_ids: &[u64]) -> Option<&'a str> {
    let lines = log.lines().rev().filter_map(parse_line).filter(|(thread, _)| thread_ids.contains(thread));
    let (mut in_our_query, mut in_program_call) = (false, false);
    for (_, text) in lines {
        match text.strip_prefix("Returning ").and_then(|status| status.rsplit(' ').next()) {
            // The failure gave no cause, and what comes before belongs to another call.
            Some(_) if in_program_call => return None,
            Some(function) => {
                in_our_query = driver::is_query(function);
                in_program_call = !in_our_query;
            }
            None if in_our_query => {}
            None => return Some(text),
        }
    }
    None
}

fn parse_line(line: &str) -> Option<(u64, &str)> {
    let (_time, rest) = split_tag(line)?;
    let (thread, mut text) = split_tag(rest)?;
    while let Some((_, rest)) = split_tag(text) {
        text = rest;
    }
    Some((thread.parse().ok()?, text.trim()))
}

fn split_tag(text: &str) -> Option<(&str, &str)> {
    text.strip_prefix('[')?.split_once(']')
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOG: &str = "\
[1:00][7][CUDA][E] an older cause
[1:00][7][CUDA][E] Returning 1 (CUDA_ERROR_INVALID_VALUE) from cuMemFree_v2
[1:01][7][CUDA][E] the block is too large
[1:01][8][CUDA][E] another thread's cause
[1:01][7][CUDA][E] Returning 1 (CUDA_ERROR_INVALID_VALUE) from cuLaunchKernel
[1:01][8][CUDA][E] Returning 1 (CUDA_ERROR_INVALID_VALUE) from cuMemFree_v2
[1:02][7][CUDA][E] no such parameter
[1:02][7][CUDA][E] Returning 1 (CUDA_ERROR_INVALID_VALUE) from cuFuncGetParamInfo
[1:03][8][CUDA][E] Returning 2 (CUDA_ERROR_OUT_OF_MEMORY) from cuMemAlloc_v2
";

    #[test]
    fn other_threads_and_our_queries_are_passed_over() {
        assert_eq!(newest_cause(LOG, &[7]), Some("the block is too large"));
        assert_eq!(newest_cause(LOG, &[9]), None);
    }

    #[test]
    fn a_failure_does_not_borrow_an_older_cause() {
        assert_eq!(newest_cause(LOG, &[8]), None);
    }
}
