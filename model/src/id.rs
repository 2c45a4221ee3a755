//! Trace and span ids, which are lower-case hex wherever people see them.

use std::fmt;
use std::str::FromStr;

use bitcode::{Decode, Encode};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

#[derive(Debug, thiserror::Error)]
#[error("an id is {0} hex digits")]
pub struct ParseIdError(usize);

macro_rules! id {
    ($name:ident, $integer:ty) => {
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
        pub struct $name(pub $integer);

        impl $name {
            const DIGITS: usize = 2 * size_of::<$integer>();

            /// Reads OTLP's form, in which all zeros or another length is no id.
            pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
                let id = <$integer>::from_be_bytes(bytes.try_into().ok()?);
                (id != 0).then_some(Self(id))
            }

            pub fn to_bytes(self) -> [u8; size_of::<$integer>()] {
                self.0.to_be_bytes()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(formatter, "{:0digits$x}", self.0, digits = Self::DIGITS)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, formatter)
            }
        }

        impl FromStr for $name {
            type Err = ParseIdError;

            fn from_str(text: &str) -> Result<Self, ParseIdError> {
                let mut bytes = [0; size_of::<$integer>()];
                hex::decode_to_slice(text, &mut bytes).map_err(|_| ParseIdError(Self::DIGITS))?;
                Ok(Self(<$integer>::from_be_bytes(bytes)))
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
            }
        }
    };
}

id!(TraceId, u128);
id!(SpanId, u64);

impl TraceId {
    /// The last eight bytes, which NeMo Relay also uses as the id of the trace's root span.
    pub fn tail(self) -> SpanId {
        SpanId(self.0 as u64)
    }
}
