//! What shared code asks about the back ends of Unix, answered for Windows, where no workload has one.

pub(crate) mod cgroupfs {
    use std::path::Path;
    use std::time::Duration;

    use crate::model::names::Id;
    use crate::store::Store;

    /// How long a guard may take to exit after its record is written.
    pub(crate) const EXITING: Duration = Duration::from_millis(500);

    pub(crate) fn id_of(_path: &str) -> Option<u64> {
        None
    }

    pub(crate) fn note(_store: &Store, _owner: &Id, _cgroup: &Path) -> std::io::Result<()> {
        Ok(())
    }

    pub(crate) fn remove_noted(_store: &Store, _just_ended: &[Id]) {}
}

pub(crate) mod docker {
    use std::time::Duration;

    use crate::model::error::Error;
    use crate::store::Store;
    use crate::store::live::Live;

    pub(crate) mod notes {
        pub(crate) enum Notes {}
    }

    pub(crate) fn time_to_release(_live: &Live) -> Duration {
        Duration::ZERO
    }

    pub(crate) fn release_noted(_store: &Store) -> Vec<Error> {
        Vec::new()
    }
}

pub(crate) mod darwin {
    use std::time::Duration;

    use tenure_sys::fd::BorrowedFd;

    use crate::backend::Skip;
    use crate::backend::walk::Member;
    use crate::model::process::Identity;
    use crate::store::live::{Live, Tracking};

    pub(crate) enum Tracker {}

    /// Declares methods that can't be called, since there is no value to call them on.
    macro_rules! never {
        ($($name:ident($($argument:ty)?) $(-> $result:ty)?;)*) => {
            $(pub fn $name(&self $(, _: $argument)?) $(-> $result)? { match *self {} })*
        };
    }

    impl Tracker {
        pub fn of(_live: &Live) -> Option<Self> {
            None
        }

        never! {
            attend();
            look();
            members(Skip<'_>) -> Vec<Member>;
            next_look() -> Option<Duration>;
            source() -> Option<BorrowedFd<'_>>;
            suspects() -> Vec<Identity>;
            to_publish() -> Tracking;
        }
    }
}
