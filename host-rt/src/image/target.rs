//! The processors that device code is built for.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::DeviceKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    X86_64,
    /// A cubin for this SM number, such as 90.
    Cuda(u32),
    Amdgpu(Gfx),
    Spirv,
}

/// An AMD target ID, such as `gfx90a:xnack-`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Gfx {
    processor: Processor,
    /// In the order of [`FEATURES`]. Code without a setting runs under either.
    features: [Option<bool>; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Processor {
    /// The digits of its name, read as a hexadecimal number.
    One(u32),
    /// An index into [`FAMILIES`].
    Family(usize),
}

const FEATURES: [&str; 2] = ["sramecc", "xnack"];
/// The generic processors, and those that run their code.
const FAMILIES: [(&str, &[RangeInclusive<u32>]); 6] = [
    ("9-generic", &[0x900..=0x906, 0x909..=0x909, 0x90c..=0x90c]),
    ("9-4-generic", &[0x940..=0x950]),
    ("10-1-generic", &[0x1010..=0x1013]),
    ("10-3-generic", &[0x1030..=0x1036]),
    ("11-generic", &[0x1100..=0x1153]),
    ("12-generic", &[0x1200..=0x1201]),
];

impl Target {
    /// The kind of GPU that runs it.
    pub fn gpu_kind(self) -> Option<DeviceKind> {
        match self {
            Self::Cuda(_) => Some(DeviceKind::Cuda),
            Self::Amdgpu(_) => Some(DeviceKind::Hip),
            Self::X86_64 | Self::Spirv => None,
        }
    }

    /// Whether a device of this target runs code that was built for `code`.
    pub fn runs(self, code: Self) -> bool {
        match (self, code) {
            // A cubin runs on GPUs of its own major revision, from its minor revision up.
            (Self::Cuda(gpu), Self::Cuda(code)) => code / 10 == gpu / 10 && code <= gpu,
            (Self::Amdgpu(gpu), Self::Amdgpu(code)) => gpu.runs(code),
            _ => self == code,
        }
    }

    /// Of the targets that a device runs, the one that suits it best has the highest.
    pub fn precision(self) -> u32 {
        match self {
            Self::Cuda(sm) => sm,
            Self::Amdgpu(Gfx { processor, features }) => {
                let settings = features.iter().flatten().count() as u32;
                settings + if let Processor::One(_) = processor { 3 } else { 0 }
            }
            Self::X86_64 | Self::Spirv => 0,
        }
    }
}

impl Gfx {
    fn runs(self, code: Self) -> bool {
        let fits = match (self.processor, code.processor) {
            (Processor::One(gpu), Processor::Family(index)) => {
                FAMILIES[index].1.iter().any(|members| members.contains(&gpu))
            }
            (gpu, code) => gpu == code,
        };
        let mut features = self.features.into_iter().zip(code.features);
        fits && features.all(|(gpu, code)| code.is_none() || code == gpu)
    }

    /// Whether the GPU retries an access after a page fault, and so reaches any host address.
    pub fn has_xnack(self) -> bool {
        self.features[1] == Some(true)
    }

    fn parse(id: &str) -> Option<Self> {
        let mut parts = id.strip_prefix("gfx")?.split(':');
        let name = parts.next()?;
        let family = FAMILIES.iter().position(|(known, _)| *known == name).map(Processor::Family);
        let processor = family.or(u32::from_str_radix(name, 16).ok().map(Processor::One))?;
        let mut features = [None; 2];
        for part in parts {
            let (feature, sign) = part.split_at_checked(part.len().checked_sub(1)?)?;
            let index = FEATURES.iter().position(|known| *known == feature)?;
            features[index] = Some(["-", "+"].iter().position(|known| *known == sign)? == 1);
        }
        Some(Self { processor, features })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::X86_64 => f.write_str("x86_64"),
            Self::Cuda(sm) => write!(f, "sm_{sm}"),
            Self::Spirv => f.write_str("spir64"),
            Self::Amdgpu(Gfx { processor, features }) => {
                match *processor {
                    Processor::One(number) => write!(f, "gfx{number:x}")?,
                    Processor::Family(index) => write!(f, "gfx{}", FAMILIES[index].0)?,
                }
                let mut set = FEATURES.iter().zip(features).filter_map(|(n, on)| Some((n, (*on)?)));
                set.try_for_each(|(name, on)| write!(f, ":{name}{}", if on { '+' } else { '-' }))
            }
        }
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        let name = typed.trim().to_lowercase();
        let sm = name.strip_prefix("sm_").and_then(|sm| sm.parse().ok()).map(Self::Cuda);
        let plain = [Self::X86_64, Self::Spirv].into_iter().find(|one| one.to_string() == name);
        plain.or(sm).or(Gfx::parse(&name).map(Self::Amdgpu)).ok_or_else(|| {
            format!("there is no target {typed:?}; name one like x86_64, sm_90 or gfx90a:xnack-")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(name: &str) -> Target {
        name.parse().unwrap()
    }

    fn runs(gpu: &str, code: &str) -> bool {
        target(gpu).runs(target(code))
    }

    #[test]
    fn names_survive_parsing() {
        for name in ["x86_64", "sm_120", "gfx90a:sramecc+:xnack-", "gfx1100", "gfx10-3-generic"] {
            assert_eq!(target(name).to_string(), name);
        }
        for name in ["", "gfx", "gfx90a:", "gfx90a:xnack", "gfx90a:fast+", "gfx90a:é", "sm_x"] {
            assert!(name.parse::<Target>().is_err(), "{name}");
        }
    }

    #[test]
    fn a_cubin_fits_later_minor_revisions_only() {
        assert!(runs("sm_90", "sm_90") && runs("sm_86", "sm_80") && runs("sm_103", "sm_100"));
        assert!(!runs("sm_80", "sm_86") && !runs("sm_90", "sm_80") && !runs("sm_120", "sm_100"));
    }

    #[test]
    fn amd_code_needs_its_processor_and_the_settings_that_it_names() {
        let gpu = "gfx90a:sramecc+:xnack-";
        assert!(runs(gpu, "gfx90a") && runs(gpu, "gfx90a:xnack-") && runs(gpu, gpu));
        assert!(!runs(gpu, "gfx90a:xnack+") && !runs(gpu, "gfx908") && !runs(gpu, "gfx9-generic"));
        assert!(runs("gfx1102", "gfx11-generic") && !runs("gfx1102", "gfx1100"));
        let order = ["gfx9-generic:xnack-", "gfx906", "gfx906:xnack-"];
        assert!(order.is_sorted_by(|a, b| target(a).precision() < target(b).precision()));
    }
}
