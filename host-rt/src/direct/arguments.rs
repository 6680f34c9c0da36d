//! What a kernel can be given, laid out as its parameters are.

use bytemuck::Pod;
use smallvec::SmallVec;

use super::error::{Error, Result};
use super::in_use::Users;
use super::{Buffer, Kernel, View};
use crate::Device;

/// A number, a [`Value`], or a [`Buffer`] or [`View`], which the kernel gets as a pointer.
pub trait Argument {
    fn passed(&self) -> Passed<'_>;
}

/// Any plain data as an argument, such as a `#[repr(C)]` struct.
pub struct Value<T>(pub T);

/// What an [`Argument`] comes down to: some bytes, or a view.
pub struct Passed<'a>(pub(super) Form<'a>);

#[derive(Clone, Copy)]
pub(super) enum Form<'a> {
    Bytes(&'a [u8]),
    Pointer { addr: u64, owner: Option<&'static Device>, users: Option<&'a Users> },
}

impl<'a> From<&'a [u8]> for Passed<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self(Form::Bytes(bytes))
    }
}

impl<'a, T: Pod> From<View<'a, T>> for Passed<'a> {
    fn from(view: View<'a, T>) -> Self {
        Self(Form::Pointer { addr: view.addr, owner: view.device(), users: view.users })
    }
}

macro_rules! numbers {
    ($($number:ty),+) => {$(
        impl Argument for $number {
            fn passed(&self) -> Passed<'_> {
                bytemuck::bytes_of(self).into()
            }
        }
    )+};
}
numbers!(u8, i8, u16, i16, u32, i32, u64, i64, usize, isize, f32, f64);

impl<T: Pod> Argument for Value<T> {
    fn passed(&self) -> Passed<'_> {
        bytemuck::bytes_of(&self.0).into()
    }
}

impl<T: Pod> Argument for View<'_, T> {
    fn passed(&self) -> Passed<'_> {
        (*self).into()
    }
}

impl<T: Pod> Argument for Buffer<T> {
    fn passed(&self) -> Passed<'_> {
        self.view().into()
    }
}

/// The arguments as a C struct, in whole words.
pub(super) type Words = SmallVec<[u64; 32]>;

impl Kernel {
    pub(super) fn blank_arguments(&self) -> Words {
        SmallVec::from_elem(0, (self.arguments_len() as usize).div_ceil(8))
    }

    pub(super) fn pack<'a>(&self, forms: impl ExactSizeIterator<Item = Form<'a>>) -> Result<Words> {
        let (name, parameters) = (self.name(), self.parameters());
        if forms.len() != parameters.len() {
            let (wanted, given) = (parameters.len(), forms.len());
            return Err(Error::Arguments(format!(
                "the kernel {name:?} takes {wanted} arguments, and was given {given}"
            )));
        }
        let mut words = self.blank_arguments();
        let blob: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
        for (index, (form, parameter)) in forms.zip(parameters).enumerate() {
            let bytes = match &form {
                Form::Bytes(bytes) => bytes,
                Form::Pointer { addr, owner, .. } => {
                    let is_own =
                        |owner| super::queue::require_same("a buffer", owner, self.device());
                    owner.map(is_own).transpose()?;
                    bytemuck::bytes_of(addr)
                }
            };
            if bytes.len() != parameter.size as usize {
                let (wanted, given) = (parameter.size, bytes.len());
                return Err(Error::Arguments(format!(
                    "argument {index} of the kernel {name:?} has {wanted} bytes, and was given \
                     {given}"
                )));
            }
            blob[parameter.offset as usize..][..bytes.len()].copy_from_slice(bytes);
        }
        Ok(words)
    }
}

impl<'a> Form<'a> {
    pub fn users(self) -> Option<&'a Users> {
        if let Self::Pointer { users, .. } = self { users } else { None }
    }
}
