//! There is no way to keep a tree's signals inside it.

use std::io;

pub(crate) enum Fence {}

impl Fence {
    pub fn new() -> io::Result<Self> {
        Err(super::lacks("signal scoping"))
    }

    pub(in crate::sys) fn enter(&self) -> io::Result<()> {
        match *self {}
    }
}
