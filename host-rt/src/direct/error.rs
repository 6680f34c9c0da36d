//! Why an operation was refused, in the classes that C interfaces tell apart.

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// A size, offset, pitch or pattern that makes no sense.
    #[error("{0}")]
    Invalid(String),
    #[error("the source and the destination of a copy overlap; copy through a second buffer")]
    Overlap,
    #[error("{what} belongs to {owner}, and the queue to {device}")]
    OtherDevice { what: &'static str, owner: String, device: String },
    #[error("{0}")]
    Grid(String),
    #[error("{0}")]
    Arguments(String),
    /// Bytes that are not a program for the device.
    #[error("{0}")]
    Binary(String),
    #[error("the program has no {what} called {name:?}{hint}")]
    NoSymbol { what: &'static str, name: String, hint: String },
    #[error(transparent)]
    Engine(#[from] crate::Error),
}

pub type Result<T = ()> = std::result::Result<T, Error>;

pub(super) fn overflow() -> Error {
    Error::Invalid("the offsets, sizes and pitches add up to more than an address holds".into())
}
