//! How much memory this process can have, and how much of that is taken: on the machine, or in
//! the cgroup that has less.

use std::path::{Path, PathBuf};

use crate::extent::Extent;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostMemory {
    pub total: u64,
    /// Free, or cached and to be had without swapping.
    pub available: u64,
}

/// The files of a cgroup's limit and use, and the line of `memory.stat` for its idle cache.
const CGROUP_V1: [&str; 3] = [
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    "total_inactive_file",
];
const CGROUP_V2: [&str; 3] = ["memory.max", "memory.current", "inactive_file"];

impl HostMemory {
    pub fn now() -> Self {
        // SAFETY: sysconf takes any name.
        let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) }.max(0) as u64;
        Self::read(Path::new("/"), pages * page_bytes())
    }

    fn read(root: &Path, total: u64) -> Self {
        let available = figure(&root.join("proc/meminfo"), "MemAvailable:");
        let mut least = Self {
            total,
            available: available.map_or(total, |kib| total.min(kib << 10)),
        };
        for (folder, [limit, usage, cache]) in cgroups(root) {
            if let Some(limit) = figure(&folder.join(limit), "") {
                let used = figure(&folder.join(usage), "").unwrap_or(0);
                let cache = figure(&folder.join("memory.stat"), cache).unwrap_or(0);
                let room = limit.saturating_sub(used.saturating_sub(cache));
                least.total = least.total.min(limit);
                least.available = least.available.min(room);
            }
        }
        least
    }
}

/// The number after `key` at the start of a line.
fn figure(file: &Path, key: &str) -> Option<u64> {
    let text = std::fs::read_to_string(file).ok()?;
    let rest = text.lines().find_map(|line| line.strip_prefix(key))?;
    rest.split_whitespace().next()?.parse().ok()
}

/// The process's memory cgroup and those above it. A container sees only its own, as the top one.
fn cgroups(root: &Path) -> Vec<(PathBuf, [&'static str; 3])> {
    let memberships = std::fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    let mut found = Vec::new();
    for line in memberships.lines() {
        let (mount, files, path) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", path] => ("sys/fs/cgroup", CGROUP_V2, path),
            [_, "memory", path] => ("sys/fs/cgroup/memory", CGROUP_V1, path),
            _ => continue,
        };
        let above = Path::new(path.trim_start_matches('/')).ancestors();
        found.extend(above.map(|group| (root.join(mount).join(group), files)));
    }
    found
}

fn page_bytes() -> u64 {
    // SAFETY: sysconf takes any name.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

/// How much of `extent` is in memory. Pages that were never touched take none.
pub fn resident_bytes(extent: Extent) -> u64 {
    let mut pages = vec![0u8; extent.size().div_ceil(page_bytes()) as usize];
    // SAFETY: a byte for each page. Addresses that are not mapped are an error, and count as none.
    unsafe {
        libc::mincore(
            extent.start as *mut _,
            extent.size() as usize,
            pages.as_mut_ptr(),
        )
    };
    pages.iter().filter(|&&page| page & 1 != 0).count() as u64 * page_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    /// In GiB, on a machine of 64 with 48 available.
    fn with_files(name: &str, files: &[(&str, String)]) -> (u64, u64) {
        let root = std::env::temp_dir().join(format!("weir-{name}-{}", std::process::id()));
        let meminfo = (
            "proc/meminfo",
            format!("MemFree: 1 kB\nMemAvailable:   {} kB\n", 48 << 20),
        );
        for (file, text) in files.iter().chain([&meminfo]) {
            std::fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
            std::fs::write(root.join(file), text).unwrap();
        }
        let memory = HostMemory::read(&root, 64 * GIB);
        std::fs::remove_dir_all(root).unwrap();
        (memory.total / GIB, memory.available / GIB)
    }

    fn gib(count: u64) -> String {
        format!("{}\n", count * GIB)
    }

    #[test]
    fn without_a_cgroup_it_is_the_machine() {
        assert_eq!(with_files("bare", &[]), (64, 48));
    }

    #[test]
    fn a_limit_above_the_processs_own_cgroup_counts() {
        let files = [
            ("proc/self/cgroup", "0::/job/step\n".into()),
            ("sys/fs/cgroup/job/step/memory.max", "max\n".into()),
            ("sys/fs/cgroup/job/memory.max", gib(8)),
            ("sys/fs/cgroup/job/memory.current", gib(6)),
            (
                "sys/fs/cgroup/job/memory.stat",
                format!("anon 1\ninactive_file {}", gib(1)),
            ),
        ];
        assert_eq!(with_files("v2", &files), (8, 3));
    }

    #[test]
    fn a_container_has_its_cgroup_at_the_top() {
        let files = [
            (
                "proc/self/cgroup",
                "5:cpu:/\n4:memory:/docker/ab\n0::/\n".into(),
            ),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", gib(4)),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", gib(3)),
        ];
        assert_eq!(with_files("v1", &files), (4, 1));
    }
}
