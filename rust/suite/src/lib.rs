//! The manual's examples, and the programs that must not compile, as doc tests.

#[doc = include_str!("../../../docs/rust.md")]
#[cfg(doctest)]
mod manual {}

#[doc = include_str!("misuse.md")]
#[cfg(doctest)]
mod misuse {}
