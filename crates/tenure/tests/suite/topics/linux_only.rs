//! The tests that are ignored on macOS, beyond those whose `Need` is not met there.

/// A reason, and the starts of the names that it holds for.
pub const TESTS: &[(&str, &[&str])] = &[
    (
        "it looks in /proc",
        &[
            "attribution::proxy::it_listens_on_both_loopbacks_and_nowhere_else",
            "attribution::with::missing_services_are_started_from_the_file",
            "inheritance::closed_standard_descriptors_stay_closed",
            "inheritance::descriptors_are_the_callers",
            "inheritance::group_session_folder_limits_and_umask_are_the_callers",
            "inheritance::the_signal_mask_and_ignored_signals_are_the_callers",
            "keep::sccache_",
            "records::usage_counts_descendants",
            "slots::a_waiter_is_never_woken",
            "state::a_process_from_another_boot_is_a_stranger",
            "state::a_reused_pid_is_a_stranger",
        ],
    ),
    (
        "it runs `setsid`, or writes to /dev/full",
        &[
            "authority::no_variable_or_detour_does_either",
            "inheritance::a_command_substitution_returns_at_once",
            "nested::killing_the_outer_front_or_its_group_ends_both",
            "shims::it_is_wrapped_once_however_it_comes_back",
            "verbs::a_listing_survives_a_reader_that_leaves",
        ],
    ),
    (
        "it is about Linux's back ends",
        &["audit::", "best_effort::", "containers::", "ports::the_innermost_workload_is_the_holder"],
    ),
    (
        "its shape exists only there",
        &[
            "matrix::disguised::",
            "matrix::main_thread_gone::",
            "matrix::own_subreaper::",
            "matrix::all_with_64_files::",
        ],
    ),
];
