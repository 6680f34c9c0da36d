//! Copies the array that a descriptor on the device stands for.

use ferry_abi::emissary::READS;
use ferry_handler::{Argument, Call, Result};

/// The address, the size of an element, and a word with the version, the rank and the type.
const HEADER: usize = 24;
/// The lower bound, the extent and the stride in bytes.
const DIMENSION: usize = 24;

/// The elements in order, with no gaps.
pub struct Array {
    bytes: Vec<u8>,
    element: usize,
    count: usize,
    kind: u64,
}

fn words(bytes: &[u8]) -> Vec<i64> {
    bytes.as_chunks().0.iter().map(|word| i64::from_ne_bytes(*word)).collect()
}

/// Whether the runtime can write elements of this `CFI_type_t` and size.
fn is_intrinsic(code: u8, size: usize) -> bool {
    match code {
        7..=11 => size == 1 << (code - 7),
        // Logicals.
        12..=15 => size == 1 << (code - 12),
        39 => size == 1,
        // Reals, and complex numbers.
        25..=31 => size == [2, 2, 4, 8, 16, 16, 16][code as usize - 25],
        32..=38 => size == [4, 4, 8, 16, 32, 32, 32][code as usize - 32],
        // Characters.
        40 | 43 | 44 => true,
        45..=49 => size == 1 << (code - 45),
        _ => false,
    }
}

impl Array {
    pub fn read(call: &Call, descriptor: Argument) -> Result<Self> {
        let header = words(call.bytes(descriptor, HEADER)?);
        let (base, element, [.., rank, code, _, _]) =
            (header[0], header[1] as usize, header[2].to_le_bytes());
        if !is_intrinsic(code, element) {
            return Err(format!(
                "the array's type, {code}, is not an intrinsic one; write its components"
            ));
        }
        let dimensions =
            words(&call.bytes(descriptor, HEADER + DIMENSION * rank as usize)?[HEADER..]);
        let axes: Vec<_> = dimensions.chunks(3).map(|one| (one[1].max(0), one[2])).collect();
        let too_large = || "the array's descriptor gives an impossible size".to_string();
        let count = axes.iter().try_fold(1_i64, |count, (extent, _)| count.checked_mul(*extent));
        let count = count.ok_or_else(too_large)? as usize;
        // Rank 1, and neither attributes nor an addendum.
        let kind = header[2] as u64 & 0xffff_ffff | 1 << 32 | u64::from(code) << 40;
        let mut array = Self { bytes: Vec::new(), element, count, kind };
        let len = count.checked_mul(element).ok_or_else(too_large)?;
        if len == 0 {
            return Ok(array);
        }
        let reach = |(low, high): (i64, i64), (extent, stride): &(i64, i64)| {
            let far = (extent - 1).checked_mul(*stride)?;
            Some((low.checked_add(far.min(0))?, high.checked_add(far.max(0))?))
        };
        let (low, high) = axes.iter().try_fold((0, header[1]), reach).ok_or_else(too_large)?;
        let span =
            high.checked_sub(low).filter(|span| *span as usize >= len).ok_or_else(too_large)?
                as usize;
        let start = call.borrow(base.wrapping_add(low) as u64, span, READS)?;
        array.bytes.reserve(len);
        // SAFETY: the loan has this length.
        array.gather(unsafe { std::slice::from_raw_parts(start, span) }, -low, &axes);
        Ok(array)
    }

    fn gather(&mut self, span: &[u8], at: i64, axes: &[(i64, i64)]) {
        match axes.split_last() {
            None => self.bytes.extend(&span[at as usize..][..self.element]),
            Some(((extent, stride), inner)) => {
                (0..*extent).for_each(|index| self.gather(span, at + index * stride, inner));
            }
        }
    }

    pub fn descriptor(&self) -> [u64; 6] {
        let element = self.element as u64;
        [self.bytes.as_ptr() as u64, element, self.kind, 1, self.count as u64, element]
    }
}
