//! Compares a block's bytes with the recorded ones. Their types are not known.

#[derive(Debug, PartialEq)]
pub struct Difference {
    pub bytes: usize,
    pub first: usize,
    /// The largest relative error, and the type under which it is least, if all that differs can
    /// be floating-point numbers.
    pub error: Option<(f64, &'static str)>,
}

/// Small integers read as subnormal numbers, so those do not count.
fn largest_error<const N: usize>(
    expected: &[u8],
    found: &[u8],
    number: impl Fn([u8; N]) -> Option<f64>,
) -> Option<f64> {
    let ((expected, expected_rest), (found, rest)) = (expected.as_chunks(), found.as_chunks());
    let mut differing = expected.iter().zip(found).filter(|(old, new)| old != new);
    differing.try_fold((expected_rest == rest).then_some(0.0)?, |largest: f64, (old, new)| {
        let (old, new) = (number(*old)?, number(*new)?);
        Some(largest.max((old - new).abs() / old.abs().max(new.abs())))
    })
}

pub fn compare(expected: &[u8], found: &[u8]) -> Option<Difference> {
    if expected == found {
        return None;
    }
    let differing = || (0..).zip(expected.iter().zip(found)).filter(|(_, (old, new))| old != new);
    let double = |bytes| Some(f64::from_ne_bytes(bytes)).filter(|x| x.is_normal() || *x == 0.0);
    let float = |bytes| Some(f32::from_ne_bytes(bytes)).filter(|x| x.is_normal() || *x == 0.0);
    let errors = [
        largest_error(expected, found, double).map(|error| (error, "doubles")),
        largest_error(expected, found, |bytes| float(bytes).map(f64::from)).map(|e| (e, "floats")),
    ];
    let error = errors.into_iter().flatten().min_by(|a, b| a.0.total_cmp(&b.0));
    Some(Difference { bytes: differing().count(), first: differing().next()?.0, error })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error<const N: usize>(old: [[u8; N]; 2], new: [[u8; N]; 2]) -> Option<(f64, &'static str)> {
        compare(old.as_flattened(), new.as_flattened()).unwrap().error
    }

    #[test]
    fn rounding_is_told_from_other_changes() {
        let (doubles, ints) =
            (|x: [f64; 2]| x.map(f64::to_ne_bytes), |x: [i32; 2]| x.map(i32::to_ne_bytes));
        let (size, kind) = error(doubles([1.0, 3.0]), doubles([1.0, 3.0_f64.next_up()])).unwrap();
        assert!(size < 1e-15 && kind == "doubles");
        assert_eq!(error(ints([7, 100]), ints([8, 100])), None);
        assert_eq!(error(doubles([1.0, 3.0]), doubles([1.0, f64::NAN])), None);
        assert_eq!(compare(b"same", b"same"), None);
    }
}
