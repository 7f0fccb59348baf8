mod broken_tenure;
mod browsers;
mod conduct;
mod private_ports;
mod rig;
mod subjects;
mod verify;
mod worktrees;

use libtest_mimic::{Arguments, Trial};

/// Tests by their function's name. With a reason they are ignored, and the reason is shown.
macro_rules! tests {
    ($missing:expr; $($test:path),+ $(,)?) => {{
        let missing: Option<&str> = $missing;
        vec![$(
            Trial::test(stringify!($test), || {
                $test();
                Ok(())
            })
            .with_kind(missing.unwrap_or_default())
            .with_ignored_flag(missing.is_some())
        ),+]
    }};
}

pub fn main() {
    let unless = |present: bool, reason| (!present).then_some(reason);
    let namespaces = rig::succeeds(rig::CONFORM, &["stand-in", "unshare"]);
    let tenure = rig::succeeds("tenure", &["port", "--help"]);
    let timeout = rig::succeeds("sh", &["-c", "timeout --version | grep -q 'GNU coreutils'"]);
    let git = rig::succeeds("git", &["--version"]);
    let networks = private_ports::can_make_networks();
    // The longest come first.
    let tests = [
        tests![None;
            subjects::a_lease_that_ends_early_or_never_fails,
            subjects::each_check_fails_for_a_subject_that_breaks_it,
        ],
        tests![unless(namespaces, "needs PID namespaces");
            subjects::the_stand_in_passes_all_16_rows_with_256_open_files,
        ],
        tests![unless(tenure, "needs a built tenure");
            subjects::tenure_keeps_ports_results_and_records,
            subjects::tenure_ends_tasks_and_leases,
            broken_tenure::no_ownership_check_is_caught,
            broken_tenure::group_only_cleanup_is_caught,
            broken_tenure::an_ignored_generation_is_caught,
            broken_tenure::a_success_recorded_for_a_failure_is_caught,
            broken_tenure::a_false_or_lost_span_is_caught,
        ],
        tests![unless(tenure && git, "needs a built tenure, and git");
            worktrees::tenure_tests_each_worktrees_own_server,
            worktrees::tenure_never_passes_stale_code_in_silence,
            worktrees::a_tenure_that_does_not_warn_is_caught,
        ],
        tests![unless(tenure && git && networks, "needs a built tenure, git and network namespaces");
            private_ports::tenure_passes_and_fails_without_the_flag,
            private_ports::each_check_fails_for_a_subject_that_breaks_it,
        ],
        tests![unless(git, "needs git");
            private_ports::a_subject_that_refuses_is_inconclusive,
            worktrees::the_stand_in_passes_and_each_quirk_fails_for_its_reason,
            worktrees::each_check_fails_for_a_subject_that_breaks_it,
            worktrees::rows_that_a_subject_lacks_are_not_run,
        ],
        tests![unless(timeout, "needs GNU timeout");
            subjects::timeout_leaks_a_detached_process_and_lacks_leases,
        ],
        tests![unless(rig::succeeds("sh", &["-c", "command -v pm2"]), "needs pm2");
            subjects::pm2_counts_its_attempts,
        ],
        tests![unless(rig::succeeds("script", &["--version"]), "needs util-linux's script");
            conduct::a_terminal_shows_what_is_running,
        ],
        tests![unless(rig::succeeds("chromedriver", &["--version"]), "needs Chromium and its driver");
            browsers::a_killed_run_leaves_no_browser_or_profile,
        ],
        tests![None;
            browsers::rows_without_their_browser_are_not_run,
            private_ports::a_subject_without_them_is_not_run,
            worktrees::without_git_the_rows_are_not_run,
            subjects::a_subjects_own_validation_is_held_to_the_truth,
            conduct::an_interrupted_run_leaves_nothing_and_says_so,
            conduct::a_killed_run_leaves_nothing,
            conduct::a_subject_that_hangs_costs_its_row,
            conduct::a_subject_that_crashes_or_floods_costs_its_row,
            conduct::a_subject_that_kills_its_trial_costs_its_row,
            conduct::damaged_evidence_costs_its_row,
            conduct::a_failed_cleanup_is_the_observers_failure,
            conduct::ten_repetitions_stay_within_43_descriptors,
            conduct::bad_input_is_refused_before_anything_runs,
            conduct::a_subjects_words_stay_text,
            verify::a_changed_missing_or_added_file_is_rejected,
            verify::a_forgery_with_matching_hashes_is_rejected,
        ],
    ];
    let mut arguments = Arguments::from_args();
    // The tests spend their time waiting for leases and probes.
    arguments.test_threads.get_or_insert(10);
    libtest_mimic::run(&arguments, tests.into_iter().flatten().collect()).exit();
}
