//! Decodes a code object's `co_linetable`. Instructions are counted in units of two bytes.

/// Python 3.10: pairs of a length in bytes and a change of line.
pub fn from_deltas(table: &[u8], first_line: i32, instruction: usize) -> Option<u32> {
    let (mut line, mut end) = (first_line, 0);
    for &[length, delta] in table.as_chunks().0 {
        let delta = Some(delta.cast_signed()).filter(|&delta| delta != i8::MIN);
        line = line.wrapping_add(delta.unwrap_or(0).into());
        end += usize::from(length);
        if end / 2 > instruction {
            return delta.and(line.try_into().ok());
        }
    }
    None
}

/// Python 3.11 and later: only the first byte of an entry has its top bit set. It holds a form and a length.
pub fn from_locations(table: &[u8], first_line: i32, instruction: usize) -> Option<u32> {
    const NO_LOCATION: u8 = 15;
    let (mut line, mut end) = (first_line, 0);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let form = entry[0] >> 3 & 15;
        line = line.wrapping_add(match form {
            10..=12 => i32::from(form - 10),
            13 | 14 => signed_varint(&entry[1..]),
            _ => 0,
        });
        end += usize::from(entry[0] & 7) + 1;
        if end > instruction {
            return line.try_into().ok().filter(|_| form != NO_LOCATION);
        }
    }
    None
}

/// Six bits a byte, lowest first; the lowest of all is the sign.
fn signed_varint(bytes: &[u8]) -> i32 {
    let length = bytes.iter().position(|byte| byte & 0x40 == 0).map_or(bytes.len(), |last| last + 1);
    let value = bytes[..length].iter().rfold(0_u32, |value, byte| value << 6 | u32::from(byte & 0x3f));
    let magnitude = (value >> 1).cast_signed();
    if value & 1 == 0 { magnitude } else { -magnitude }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deltas_go_both_ways_and_may_have_no_line() {
        let table = [4, 1, 0, 127, 2, 3, 2, 0x80, 2, 0xfe];
        let lines = [0, 1, 2, 3, 4, 5].map(|instruction| from_deltas(&table, 10, instruction));
        assert_eq!(lines, [Some(11), Some(11), Some(141), None, Some(139), None]);
    }

    #[test]
    fn locations_go_both_ways_and_may_have_no_line() {
        let table = [0x81, 0, 0xd8, 4, 9, 0xe8, 0x48, 3, 0xf8, 0xf0, 5, 0, 1, 1];
        let lines = [1, 2, 3, 4, 5, 6].map(|instruction| from_locations(&table, 10, instruction));
        assert_eq!(lines, [Some(10), Some(11), Some(111), None, Some(109), None]);
    }
}
