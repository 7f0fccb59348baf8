//! The list of back ends. Every test marked `on_each_backend` runs on all of them.

use super::Need;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backend {
    /// As `--backend` and the record spell it.
    pub name: &'static str,
    pub needs: &'static [Need],
    /// Whether the whole tree can still be found once front and keeper are both dead.
    pub outlives_the_pair: bool,
}

impl Backend {
    pub const SUBREAPER: Self = Self { name: "subreaper", needs: &[Need::Linux], outlives_the_pair: false };
    pub const CGROUP: Self = Self { name: "cgroup", needs: &[Need::Cgroup], outlives_the_pair: true };
    pub const SYSTEMD: Self = Self { name: "systemd", needs: &[Need::Systemd], outlives_the_pair: true };
    pub const DARWIN: Self = Self { name: "darwin", needs: &[Need::Tracking], outlives_the_pair: true };
    pub const ALL: &[Self] = &[Self::SUBREAPER, Self::CGROUP, Self::SYSTEMD, Self::DARWIN];
}
