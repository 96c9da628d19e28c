use std::fmt;

/// Why an image could not be read at all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// The bytes are some other kind of file.
    WrongFormat {
        /// What was expected, with its article: "a GPU core dump".
        expected: &'static str,
    },
    /// The file ends before the part that says what is in it.
    Truncated {
        /// The bytes present.
        have: u64,
        /// The least that the file's own header promises.
        need: u64,
    },
    /// The image contradicts itself. The text says where.
    Malformed(&'static str),
    /// A compressed entry claims more bytes than the reader will allocate.
    TooLarge {
        /// The size claimed.
        bytes: u64,
        /// The most that is accepted.
        limit: u64,
    },
    /// The file could not be opened or mapped.
    Io(String),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WrongFormat { expected } => write!(f, "this is not {expected}"),
            Self::Truncated { have, need } => write!(f, "the file is truncated: it has {have} of {need} bytes"),
            Self::Malformed(what) => write!(f, "the file is damaged: {what}"),
            Self::TooLarge { bytes, limit } => {
                write!(f, "an entry unpacks to {bytes} bytes, over the limit of {limit}")
            }
            Self::Io(why) => f.write_str(why),
        }
    }
}

impl std::error::Error for Error {}
