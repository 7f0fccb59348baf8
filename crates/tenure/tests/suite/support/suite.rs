//! Naming tests, multiplying them over back ends and users, and running them.

use std::cell::Cell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::panic::{self, AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::thread;

use libtest_mimic::{Arguments, Completion, Trial};

use super::machine::Machine;
use super::{Backend, Need, User, World};

/// Makes [`Tests`] of functions, each named after its module and itself.
macro_rules! tests {
    ($($function:ident),+ $(,)?) => {{
        let topic = module_path!().trim_start_matches("suite::topics::");
        $crate::support::Tests::default()
            $(.with(format!("{topic}::{}", stringify!($function)), $function))+
    }};
}
pub(crate) use tests;

#[derive(Clone)]
struct Test {
    name: String,
    body: Arc<dyn Fn(&World) + Send + Sync>,
    backend: Option<Backend>,
    user: User,
    needs: Vec<Need>,
    linux_only: Option<&'static str>,
}

/// Tests with the same conditions. By default they run once, as whoever runs the suite, and Tenure
/// chooses the back end.
#[derive(Default)]
pub struct Tests(Vec<Test>);

impl Tests {
    pub fn with(mut self, name: String, body: impl Fn(&World) + Send + Sync + 'static) -> Self {
        let (body, user) = (Arc::new(body), User::current());
        self.0.push(Test { name, body, backend: None, user, needs: Vec::new(), linux_only: None });
        self
    }

    pub fn needs(self, need: Need) -> Self {
        self.for_each(&[need], |test, need| test.needs.push(need))
    }

    pub fn on(self, backends: &[Backend]) -> Self {
        self.for_each(backends, |test, backend| {
            test.name = format!("{}::{}", test.name, backend.name);
            test.backend = Some(backend);
            test.needs.extend(backend.needs);
        })
    }

    pub fn on_each_backend(self) -> Self {
        self.on(Backend::ALL)
    }

    pub fn by(self, user: User) -> Self {
        self.for_each(&[user], |test, user| test.user = user)
    }

    pub fn by_each_user(self) -> Self {
        self.for_each(&[(User::Root, "root"), (User::Ordinary, "user")], |test, (user, name)| {
            test.name = format!("{}::as_{name}", test.name);
            test.user = user;
        })
    }

    /// Leaves out the tests whose names have both this start and this end.
    pub fn without(mut self, start: &str, end: &str) -> Self {
        self.0.retain(|test| !(test.name.starts_with(start) && test.name.ends_with(end)));
        self
    }

    fn for_each<T: Copy>(self, variants: &[T], apply: impl Fn(&mut Test, T)) -> Self {
        let mut tests = Vec::new();
        for test in self.0 {
            for &variant in variants {
                let mut test = test.clone();
                apply(&mut test, variant);
                tests.push(test);
            }
        }
        Self(tests)
    }
}

#[derive(Default)]
pub struct Suite(Vec<Test>);

impl Suite {
    pub fn add(&mut self, tests: Tests) {
        self.0.extend(tests.0);
    }

    /// For the tests whose names start with one of these. Each must name some.
    pub fn only_on_linux(&mut self, reason: &'static str, names: &[&str]) {
        for name in names {
            let named = self.0.iter_mut().filter(|test| test.name.starts_with(name));
            assert!(named.map(|test| test.linux_only = Some(reason)).count() > 0, "no test is called {name}");
        }
    }

    pub fn run(mut self) -> ExitCode {
        let mut arguments = Arguments::from_args();
        // Tests mostly wait for timeouts and grace periods. On macOS one test's orphans would be another's suspects.
        let cores = thread::available_parallelism().map_or(1, usize::from);
        arguments.test_threads.get_or_insert(if cfg!(target_os = "linux") { (cores * 3).min(16) } else { 1 });
        let mut machine = Machine::prepare().expect("prepare `tenure` and `fixture`");
        // No census completes beside a fork loop, so the tests that need one run before any loop but their own.
        // Otherwise the topics are mixed, so that the tests which wait run beside those which need a core.
        let mixed = |test: &Test| BuildHasherDefault::<DefaultHasher>::new().hash_one(&test.name);
        self.0.sort_by_cached_key(|test| (!test.takes_census(), test.has_fork_loop(), mixed(test)));
        let trials = self.0.into_iter().map(|test| test.trial(&arguments, &mut machine)).collect();
        panic::set_hook(Box::new(|panic| LAST_PANIC.set(panic.to_string())));
        libtest_mimic::run(&arguments, trials).exit_code()
    }
}

impl Test {
    fn takes_census(&self) -> bool {
        self.backend == Some(Backend::DARWIN)
    }

    fn has_fork_loop(&self) -> bool {
        self.name.starts_with("sandbox::")
            || ["fork_loop", "all_with_64_files", "keeps_forking"].iter().any(|part| self.name.contains(part))
    }

    fn trial(self, arguments: &Arguments, machine: &mut Machine) -> Trial {
        let name = self.name.clone();
        // nextest starts the suite once for each test, so probe the machine only for that one.
        let placeholder = Trial::test(&name, || Err("filtered out".into())).with_ignored_flag(true);
        if arguments.is_filtered_out(&placeholder) {
            return placeholder;
        }
        let misplaced = self.linux_only.filter(|_| !cfg!(target_os = "linux")).map(|why| format!("needs Linux: {why}"));
        match misplaced.or_else(|| machine.error(self.user, &self.needs)) {
            None => {
                let path = machine.search_path();
                Trial::test(name, move || Ok(self.run(&World::new(&path, self.user, self.backend, &self.needs))?))
            }
            // nextest learns what is ignored from the list alone, where no reason can be given.
            Some(reason) if arguments.list || arguments.ignored || arguments.include_ignored => {
                Trial::test(name, || Err(reason.into())).with_ignored_flag(true)
            }
            Some(reason) => Trial::ignorable_test(name, || Ok(Completion::ignored_with(reason))),
        }
    }

    fn run(&self, world: &World) -> Result<(), String> {
        static ONE_LOOP: Mutex<()> = Mutex::new(());
        let _turn = (self.takes_census() && self.has_fork_loop()).then(|| ONE_LOOP.lock());
        catch_unwind(AssertUnwindSafe(|| (self.body)(world)))
            .map_err(|_| format!("{}\n{}", LAST_PANIC.take(), world.transcript()))
    }
}

thread_local! {
    /// The message and place of a panic, kept for the report of the test that it belongs to.
    static LAST_PANIC: Cell<String> = Cell::default();
}
