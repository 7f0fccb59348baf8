//! A network namespace of Tenure's own: making one, entering it, and using it from outside.

mod channel;
mod mounts;
mod namespaces;
mod socket;

pub use self::channel::{Channel, Server};
pub use self::namespaces::{Namespaces, enter, namespace_of};
pub use self::socket::Descriptor;

pub const IS_SUPPORTED: bool = true;
