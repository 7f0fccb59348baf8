//! There is no way to keep a tree's signals inside it.

use std::io;

pub enum Fence {}

impl Fence {
    pub fn new() -> io::Result<Self> {
        Err(super::lacks("signal scoping"))
    }

    pub(crate) fn enter(&self) -> io::Result<()> {
        match *self {}
    }
}
