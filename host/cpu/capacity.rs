//! How much memory the process may have.

use std::sync::LazyLock;

/// The least of physical memory and the limits on the process, as they were at the first call.
pub(super) fn bytes() -> usize {
    static BYTES: LazyLock<usize> = LazyLock::new(|| {
        let least = limits().filter(|&bytes| bytes > 0).min();
        least
            .and_then(|bytes| bytes.try_into().ok())
            .unwrap_or(usize::MAX)
    });
    *BYTES
}

#[cfg(not(target_os = "linux"))]
fn limits() -> impl Iterator<Item = u64> {
    use sysinfo::{MemoryRefreshKind, RefreshKind, System};
    let ram = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    System::new_with_specifics(ram)
        .map(|system| system.total_memory())
        .into_iter()
}

/// Linux does without `sysinfo`, which reads no rlimit and would be a tenth of the build time.
#[cfg(target_os = "linux")]
#[allow(
    clippy::useless_conversion,
    reason = "a limit has 32 bits on some targets"
)]
fn limits() -> impl Iterator<Item = u64> {
    // SAFETY: `sysconf` takes no pointer.
    let value = |name| u64::try_from(unsafe { libc::sysconf(name) }).unwrap_or(0);
    let physical = value(libc::_SC_PHYS_PAGES).saturating_mul(value(libc::_SC_PAGESIZE));
    let rlimits = [libc::RLIMIT_AS, libc::RLIMIT_DATA].map(|resource| {
        let mut limit = libc::rlimit {
            rlim_cur: 0,
            rlim_max: 0,
        };
        // SAFETY: the call writes only `limit`.
        unsafe { libc::getrlimit(resource, &mut limit) };
        u64::from(limit.rlim_cur)
    });
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let container = cgroup_limit(&groups, "/sys/fs/cgroup".as_ref());
    rlimits.into_iter().chain([physical]).chain(container)
}

/// The least memory limit of the cgroups that `/proc/self/cgroup` lists, and of their ancestors.
#[cfg(target_os = "linux")]
fn cgroup_limit(groups: &str, mount: &std::path::Path) -> Option<u64> {
    let least = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (hierarchy, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            "memory" => (mount.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let limit = |group| {
            let text = std::fs::read_to_string(hierarchy.join(group).join(file)).ok()?;
            text.trim().parse().ok()
        };
        std::path::Path::new(group)
            .ancestors()
            .filter_map(limit)
            .min()
    };
    groups.lines().filter_map(least).min()
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;
    use std::fs;

    #[test]
    fn a_cgroup_is_bounded_by_its_ancestors_in_either_version() {
        let mount = std::env::temp_dir().join(format!("evenkeel-cgroups-{}", std::process::id()));
        for (file, text) in [
            ("pod/memory.max", "5000\n"),
            ("pod/app/memory.max", "max\n"),
            ("pod/small/memory.max", "300\n"),
            ("memory/memory.limit_in_bytes", "7000\n"),
        ] {
            fs::create_dir_all(mount.join(file).parent().unwrap()).unwrap();
            fs::write(mount.join(file), text).unwrap();
        }
        let limits = [
            "0::/pod/app\n",
            "0::/pod/small\n",
            "0::/\n",
            "5:cpu,cpuacct:/pod\n4:memory:/docker/not-mounted\n0::/\n",
        ]
        .map(|groups| cgroup_limit(groups, &mount));
        fs::remove_dir_all(mount).unwrap();
        assert_eq!(limits, [Some(5000), Some(300), None, Some(7000)]);
    }

    #[test]
    fn the_limits_are_those_that_the_kernel_reports() {
        let number = |file: &str, label: &str| {
            let text = fs::read_to_string(file).unwrap();
            let rest = text
                .lines()
                .find_map(|line| line.strip_prefix(label))
                .unwrap();
            rest.split_whitespace()
                .next()
                .unwrap()
                .parse()
                .unwrap_or(libc::RLIM_INFINITY)
        };
        let expected = [
            number("/proc/self/limits", "Max address space"),
            number("/proc/self/limits", "Max data size"),
        ];
        assert!(limits().take(2).eq(expected));
        // In a container, `meminfo` may show the container's limit instead of physical memory.
        let total = number("/proc/meminfo", "MemTotal:") * 1024;
        assert!(limits().any(|limit| limit / 4096 == total / 4096) && bytes() as u64 <= total);
    }
}
