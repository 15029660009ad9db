//! How much memory this process may have before the kernel refuses it more, or kills it.

use std::fs;
use std::path::Path;

use procfs_core::process::MountInfo;
use procfs_core::{FromRead, ProcessCGroup, ProcessCGroups};
use rlimit::Resource;

use crate::sys;

/// The least of the machine's memory, the limits on address space, and those of the control
/// groups. 0 if none is known.
pub fn available_memory() -> usize {
    let limits = [
        Some(sys::system_memory_bytes() as u64),
        Resource::AS.get_soft().ok(),
        Resource::DATA.get_soft().ok(),
        control_group_limit(Path::new("/")),
    ];
    let is_limit = |&bytes: &u64| bytes > 0 && bytes != rlimit::INFINITY;
    let least = limits.into_iter().flatten().filter(is_limit).min();
    least.map_or(0, |bytes| bytes.try_into().unwrap_or(usize::MAX))
}

/// The lowest limit of our control groups and their ancestors (see cgroups(7)). `root` is `/`, or
/// a folder of sample files.
fn control_group_limit(root: &Path) -> Option<u64> {
    let groups = ProcessCGroups::from_file(root.join("proc/self/cgroup")).ok()?;
    let mounts = fs::read(root.join("proc/self/mountinfo")).ok()?;
    let mut limits = Vec::new();
    for line in String::from_utf8_lossy(&mounts).lines() {
        if let Ok(mount) = MountInfo::from_line(line) {
            limits.extend(groups.0.iter().filter_map(|it| limit_in(root, &mount, it)));
        }
    }
    limits.into_iter().min()
}

/// The lowest limit from `group` up to the top of `mount`, if that is where the group lives.
fn limit_in(root: &Path, mount: &MountInfo, group: &ProcessCGroup) -> Option<u64> {
    let has_memory = group.controllers.iter().any(|name| name == "memory");
    let file = match mount.fs_type.as_str() {
        "cgroup2" if group.hierarchy == 0 => "memory.max",
        "cgroup" if has_memory => "memory.limit_in_bytes",
        _ => return None,
    };
    // A container may be shown only its own part of the tree.
    let below_top = Path::new(&group.pathname).strip_prefix(unescape(&mount.root));
    let top = root.join(unescape(mount.mount_point.to_str()?).trim_start_matches('/'));
    let read = |folder: &Path| {
        let text = fs::read_to_string(top.join(folder).join(file)).ok()?;
        // In version 2, no limit is the word `max`.
        text.trim().parse().ok()
    };
    below_top.ok()?.ancestors().filter_map(read).min()
}

/// The table of mounts has these in octal, and systemd puts backslashes in the names of groups.
fn unescape(path: &str) -> String {
    path.replace(r"\040", " ").replace(r"\134", r"\")
}

#[cfg(test)]
mod tests {
    use super::*;

    const V2: &str = "30 23 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";
    const V1: &str = "35 25 0:30 / /cg/cpu rw - cgroup cgroup rw,cpu,cpuacct\n\
                      36 25 0:31 / /cg/memory rw - cgroup cgroup rw,memory\n\
                      37 25 0:32 / /cg/unified rw - cgroup2 cgroup2 rw\n";
    const V1_PART: &str = "36 25 0:31 /docker/a\\134x2db /cg/memory ro - cgroup cgroup rw,memory\n";

    #[test]
    fn the_limit_is_the_lowest_from_our_group_upwards() {
        let cases = [
            (V2, "0::/", "memory.max=500", Some(500), "a container"),
            (
                V2,
                "0::/a/b",
                "a/b/memory.max=500 a/memory.max=max",
                Some(500),
                "a service",
            ),
            (
                V2,
                "0::/a/b",
                "a/b/memory.max=900 a/memory.max=500",
                Some(500),
                "its slice",
            ),
            (
                V2,
                "0::/a/b",
                "a/b/memory.max=max a/c/memory.max=1",
                None,
                "a sibling",
            ),
            (V2, "0::/a", "", None, "no memory controller"),
            (
                V1,
                "5:cpu,cpuacct:/c\n4:memory:/a/b\n0::/c",
                "memory/a/b/memory.limit_in_bytes=9223372036854771712 \
                 memory/a/memory.limit_in_bytes=500 memory/c/memory.limit_in_bytes=1",
                Some(500),
                "version 1 beside version 2",
            ),
            (
                V1_PART,
                r"4:memory:/docker/a\x2db",
                "memory/memory.limit_in_bytes=500",
                Some(500),
                "a container without a namespace of its own",
            ),
            ("", "0::/", "memory.max=500", None, "nothing mounted"),
        ];
        for (mounts, groups, files, expected, why) in cases {
            let root = tempfile::tempdir().unwrap();
            let write = |path: &str, text: &str| {
                let path = root.path().join(path);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, text).unwrap();
            };
            write("proc/self/mountinfo", &format!("not a mount\n{mounts}"));
            write("proc/self/cgroup", groups);
            for (path, text) in files.split(' ').filter_map(|file| file.split_once('=')) {
                write(&format!("cg/{path}"), &format!("{text}\n"));
            }
            assert_eq!(control_group_limit(root.path()), expected, "{why}");
        }
    }
}
