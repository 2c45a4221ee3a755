//! Where a bot's model is, the key that goes there, and whether the model can do a bot's work.

mod endpoint;
mod key;
mod provider;
mod trial;

pub use endpoint::Endpoint;
pub(crate) use endpoint::keep_released_default;
pub use key::Key;
pub use provider::Provider;
pub use trial::Trial;
