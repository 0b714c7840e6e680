//! How much memory there is.

use std::fs::read_to_string;
use std::path::Path;

/// The bytes of memory that this process may use; infinite if the system does not say.
pub fn memory() -> f64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let installed = Some(system.total_memory()).filter(|&bytes| bytes > 0);
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let allowed = group_limit(&groups, |file| read_to_string(file).ok());
    installed.into_iter().chain(allowed).min().map_or(f64::INFINITY, |bytes| bytes as f64)
}

/// The least limit on Linux's control groups, listed as in cgroups(7), and on those above them. sysinfo reads the root
/// group alone, which has a container's limit but not that of a batch job or a service.
fn group_limit(groups: &str, read: impl Fn(&Path) -> Option<String>) -> Option<u64> {
    let limit = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max"),
            "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        let own = |group: &Path| read(&Path::new(root).join(group).join(file))?.trim().parse::<u64>().ok();
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(own).min()
    };
    groups.lines().filter_map(limit).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_group_above_the_process_sets_the_limit() {
        let files = [
            ("/sys/fs/cgroup/jobs/memory.max", "8000\n"),
            ("/sys/fs/cgroup/jobs/7/memory.max", "2000\n"),
            ("/sys/fs/cgroup/jobs/7/step/memory.max", "max\n"),
            ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "3000\n"),
        ];
        let read = |path: &Path| files.iter().find(|file| Path::new(file.0) == path).map(|file| file.1.to_owned());
        assert_eq!(group_limit("0::/jobs/7/step\n", read), Some(2000));
        // A container of version 1 sees the host's name for its group, and that group's files at the root.
        assert_eq!(group_limit("4:memory:/docker/a1\n3:cpuset:/jobs\n0::/\n", read), Some(3000));
        assert_eq!(group_limit("0::/\n", read), None);
        assert_eq!(group_limit("", read), None);
    }
}
