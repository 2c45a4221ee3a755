//! The span, and what its attributes mean in each dialect. No I/O.
//!
//! A span is a [`Head`], the typed facts that people filter and sum, and a [`Body`], everything
//! else that was sent. Heads are small and read often; bodies are bulky and read on demand.

mod body;
pub mod bot;
pub mod dialect;
pub mod error;
mod finish;
pub mod handoff;
mod head;
pub mod heartbeat;
mod id;
pub mod json;
pub mod log;
pub mod messages;
mod prices;
mod producers;
mod python;
pub mod routine;
mod span;
pub mod terms;
pub mod text;
pub mod time;
mod usage;
mod verdict;
pub mod wire;

pub use body::{Attributes, Body, Event, Link};
pub use head::{Head, Kind, Purpose, Role, Source, Status};
pub use id::{ParseIdError, SpanId, TraceId};
pub use prices::{Bill, Cost, Prices, Rates, TABLE_VERSION};
pub use span::Span;
pub use usage::{Billing, ServiceTier, Usage};
pub use verdict::Verdict;

/// Rises whenever the same span would be read into another [`Head`]. Stored heads of another
/// version are read again from their records, so that a fix reaches old data.
pub const READING_VERSION: u32 = 9;

/// Declares an enum whose variants have fixed names in SQL, JSON and stored files.
#[macro_export]
macro_rules! named_enum {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $text:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        pub enum $name { $($(#[$doc])* #[serde(rename = $text)] $variant,)+ }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)+];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $text,)+ }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                match name { $($text => Some(Self::$variant),)+ _ => None }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.pad(self.name())
            }
        }
    };
}
