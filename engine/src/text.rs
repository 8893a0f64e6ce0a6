//! Numbers as findings spell them.

use std::fmt::{self, Display, Formatter};

/// A whole number with thousands separators.
pub struct Count<T>(pub T);

impl<T: Display> Display for Count<T> {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        let digits = self.0.to_string();
        for (index, digit) in digits.chars().enumerate() {
            let separator = if index > 0 && (digits.len() - index).is_multiple_of(3) { "," } else { "" };
            write!(formatter, "{separator}{digit}")?;
        }
        Ok(())
    }
}

/// An exact size, then a rounded one from 1 MiB up.
pub struct Bytes<T>(pub T);

impl<T: Copy + Into<u128>> Display for Bytes<T> {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        let bytes: u128 = self.0.into();
        write!(formatter, "{} {}", Count(bytes), if bytes == 1 { "byte" } else { "bytes" })?;
        let units = [(60, "EiB"), (50, "PiB"), (40, "TiB"), (30, "GiB"), (20, "MiB")];
        let Some((shift, unit)) = units.into_iter().find(|(shift, _)| bytes >> shift > 0) else { return Ok(()) };
        let scaled = bytes as f64 / (1u64 << shift) as f64;
        let decimals = usize::from(scaled < 10.0) + usize::from(scaled < 100.0);
        write!(formatter, " ({scaled:.decimals$} {unit})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_exact_first() {
        assert_eq!(Bytes(1u64).to_string(), "1 byte");
        assert_eq!(Bytes(100_000u64).to_string(), "100,000 bytes");
        assert_eq!(Bytes(48_113_624u64).to_string(), "48,113,624 bytes (45.9 MiB)");
        assert_eq!(Bytes(4_328_603_712u64).to_string(), "4,328,603,712 bytes (4.03 GiB)");
    }
}
