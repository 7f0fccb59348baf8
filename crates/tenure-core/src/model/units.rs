//! The unit files of the standard slices.

use super::slice::SliceName;

const CPU_PERCENT: usize = 75;

pub(crate) fn slice_units(cpus: usize) -> Vec<(SliceName, String)> {
    // systemd works out the percentages of memory and tasks. Its CPU quota is a percentage of one CPU.
    let quota = cpus * CPU_PERCENT;
    let caps = |memory: u32, tasks: u32| {
        format!("MemoryMax={memory}%\nMemorySwapMax=0\nTasksMax={tasks}%\nCPUQuota={quota}%\nCPUWeight=50\n")
    };
    // The shares leave 15% of memory to people, and stay under the 33% of tasks that systemd gives a login.
    vec![
        (SliceName::agent(), unit("Agents' work", &caps(50, 15))),
        (SliceName::build(), unit("Builds and other heavy jobs", &caps(35, 10))),
        (SliceName::human(), unit("People's own terminals", "CPUWeight=200\n")),
    ]
}

fn unit(description: &str, settings: &str) -> String {
    format!(
        "# Written by `tenure slices install`, which never overwrites it.\n[Unit]\nDescription={description}\n\n[Slice]\n{settings}"
    )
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
