//! The unit files of the standard slices.

use super::slice::SliceName;

/// A slice, its description, and its percentages of memory and of tasks.
type Share = (fn() -> SliceName, &'static str, u32, u32);

/// The shares leave 15% of memory to people, and stay under the 33% of tasks that systemd gives a login.
const CAPPED: [Share; 2] =
    [(SliceName::agent, "Agents' work", 50, 15), (SliceName::build, "Builds and other heavy jobs", 35, 10)];
const CPU_PERCENT: usize = 75;

/// systemd works out the percentages of memory and tasks. Its CPU quota is a percentage of one CPU.
pub(crate) fn slice_units(cpus: usize) -> Vec<(SliceName, String)> {
    let unit = |description: &str, settings: &str| {
        format!(
            "# Written by `tenure slices install`, which never overwrites it.\n[Unit]\nDescription={description}\n\n[Slice]\n{settings}"
        )
    };
    let capped = CAPPED.map(|(name, description, memory, tasks)| {
        let quota = cpus * CPU_PERCENT;
        let caps =
            format!("MemoryMax={memory}%\nMemorySwapMax=0\nTasksMax={tasks}%\nCPUQuota={quota}%\nCPUWeight=50\n");
        (name(), unit(description, &caps))
    });
    capped.into_iter().chain([(SliceName::human(), unit("People's own terminals", "CPUWeight=200\n"))]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_people_are_uncapped() {
        for (name, text) in slice_units(8) {
            let has_caps = ["MemoryMax=", "TasksMax=", "CPUQuota=600%"].map(|setting| text.contains(setting));
            assert_eq!(has_caps, [name != SliceName::human(); 3], "{text}");
        }
    }
}
